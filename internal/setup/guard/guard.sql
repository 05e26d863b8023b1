DECLARE
  reported oid[] := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands() WHERE classid = 'pg_class'::regclass);
  touched oid[] := reported || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (reported));
  chosen name := current_setting('default_tablespace');
  former_role text := current_setting('session_replication_role');
  former_timeout text := current_setting('lock_timeout');
  ram record;
  stray record;
  fact text;
BEGIN
  SELECT oid, spcname INTO ram FROM pg_tablespace WHERE CASE
    WHEN spcname = chosen OR oid = ANY (ARRAY(SELECT reltablespace FROM pg_class WHERE oid = ANY (touched))) THEN {is ours}
  END LIMIT 1;
  IF NOT FOUND THEN RETURN; END IF;

  -- The new indexes of partitions are not reported. They go where their parent is, or else to the default.
  touched := ARRAY(WITH RECURSIVE tree (oid) AS (
      SELECT oid FROM pg_class WHERE oid = ANY (touched) AND (reltablespace = ram.oid OR relkind = 'I' AND chosen = ram.spcname)
      UNION SELECT inhrelid FROM tree, pg_inherits WHERE inhparent = tree.oid AND age(xmin) <= 0
    ) SELECT oid FROM tree);

  FOR stray IN
    SELECT oid::regclass AS name,
      -- A statement that named the tablespace for its own object is refused, unless it has committed, as CONCURRENTLY has.
      oid = ANY (reported) AND age(xmin) <= 0 AND (relkind IN ('i', 'I')) = (tag LIKE '% INDEX') AND CASE
        WHEN tag LIKE 'ALTER %' THEN current_query() ~* '[[:<:]]set[[:space:]]+tablespace[[:>:]]'
        ELSE chosen <> ram.spcname AND NOT relispartition
      END AS refused
    FROM (SELECT xmin, * FROM pg_class WHERE oid = ANY (touched) OFFSET 0) c
    WHERE reltablespace = ram.oid AND relpersistence <> 't' ORDER BY 2 DESC
  LOOP
    fact := format('tablespace %s is a RAM disk for temp tables, so %s would be lost at the next reboot',
      CASE getdatabaseencoding() WHEN 'UTF8' THEN ram.spcname::text ELSE encode(replace(ram.spcname, $$\$$, $$\\$$)::bytea, 'escape') END,
      stray.name);
    IF stray.refused THEN
      RAISE invalid_parameter_value USING MESSAGE = fact, HINT = 'Make it temporary, or put it in another tablespace.';
    END IF;

    -- Queries wait behind this lock, so it is asked for briefly and often. Other event triggers would run as a superuser.
    FOR tries_left IN REVERSE 9..0 LOOP
      BEGIN
        IF EXISTS ({lesser triggers}) THEN RAISE '{lesser triggers error}'; END IF;
        PERFORM set_config('session_replication_role', 'replica', true), set_config('lock_timeout', '200ms', true);
        EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', stray.name, ({own tablespace}));
        PERFORM set_config('session_replication_role', former_role, true), set_config('lock_timeout', former_timeout, true);
        IF chosen = ram.spcname OR current_query() ~* 'tablespace' THEN
          RAISE NOTICE USING MESSAGE = fact, DETAIL = 'It was put in the tablespace of the database.';
        END IF;
        EXIT;
      EXCEPTION WHEN OTHERS THEN
        IF SQLSTATE <> '55P03' OR tries_left = 0 THEN
          RAISE WARNING USING MESSAGE = fact, DETAIL = format('It could not be moved: %s.', SQLERRM),
            HINT = 'Move it with ALTER ... SET TABLESPACE, unless pgtempest watch does so in the next seconds.';
          EXIT;
        END IF;
        PERFORM pg_sleep(0.3);
      END;
    END LOOP;
  END LOOP;
END
