BEGIN;
CREATE OR REPLACE FUNCTION pg_catalog.pgtempest_guard() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER AS $guard$
-- pgtempest guard, format 3
DECLARE
  callers pg_catalog.text;
BEGIN
  GET DIAGNOSTICS callers = PG_CONTEXT;
  IF callers OPERATOR(pg_catalog.!~~) E'%\n%' AND pg_catalog.current_setting('default_tablespace') OPERATOR(pg_catalog.=) ''
    AND pg_catalog.clock_timestamp() OPERATOR(pg_catalog.-) pg_catalog.statement_timestamp() OPERATOR(pg_catalog.<) '20 ms'
    AND pg_catalog.lower(pg_catalog.current_query() COLLATE pg_catalog."C")
      OPERATOR(pg_catalog.!~~) ALL ('{%tablespace%,%like%,%partition%,%extension%}')
  THEN RETURN; END IF;
  PERFORM FROM pg_catalog.pg_event_trigger_ddl_commands() WHERE schema_name OPERATOR(pg_catalog.<>) 'pg_temp';
  IF FOUND THEN PERFORM pg_catalog.pgtempest_guard_move(TG_TAG); END IF;
END
$guard$;
CREATE OR REPLACE FUNCTION pg_catalog.pgtempest_guard_move(tag text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $guard$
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
    WHEN spcname = chosen OR oid = ANY (ARRAY(SELECT reltablespace FROM pg_class WHERE oid = ANY (touched))) THEN CASE WHEN oid::text IN (SELECT pg_ls_dir('pg_tblspc'))
      THEN replace(pg_tablespace_location(oid), $$\$$, $$\\$$)::bytea = '{location}'::bytea END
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
        IF EXISTS (SELECT FROM pg_event_trigger JOIN pg_proc f ON f.oid = evtfoid JOIN pg_roles r ON r.oid = proowner
          WHERE evtenabled IN ('A', 'R') AND evtevent LIKE 'ddl%' AND NOT rolsuper) THEN RAISE 'an event trigger that is always enabled would run the function of an ordinary role as a superuser'; END IF;
        PERFORM set_config('session_replication_role', 'replica', true), set_config('lock_timeout', '200ms', true);
        EXECUTE format('ALTER TABLE %s SET TABLESPACE %I', stray.name, (SELECT spcname FROM pg_tablespace t JOIN pg_database ON dattablespace = t.oid WHERE datname = current_database()));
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
$guard$;
CREATE OR REPLACE FUNCTION pg_catalog.pgtempest_guard_start() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $guard$
BEGIN
  PERFORM set_config('temp_tablespaces', '', true) FROM pg_tablespace WHERE CASE
    WHEN lower(current_setting('temp_tablespaces') COLLATE "C") IN (lower(spcname), lower('"' || replace(spcname, '"', '""') || '"'))
    THEN CASE WHEN oid::text IN (SELECT pg_ls_dir('pg_tblspc'))
      THEN replace(pg_tablespace_location(oid), $$\$$, $$\\$$)::bytea = '{location}'::bytea END
  END;
END
$guard$;
CREATE EVENT TRIGGER pgtempest_guard_end ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER INDEX', 'ALTER MATERIALIZED VIEW', 'CREATE INDEX'{reindex}) EXECUTE FUNCTION pg_catalog.pgtempest_guard();
ALTER EVENT TRIGGER pgtempest_guard_end ENABLE ALWAYS;
CREATE EVENT TRIGGER pgtempest_guard_start ON ddl_command_start WHEN TAG IN ('REFRESH MATERIALIZED VIEW') EXECUTE FUNCTION pg_catalog.pgtempest_guard_start();
ALTER EVENT TRIGGER pgtempest_guard_start ENABLE ALWAYS;
DO $$ DECLARE f regprocedure; grantees text; t name; BEGIN
FOR f IN SELECT oid FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace AND starts_with(proname, 'pgtempest_guard') LOOP
  EXECUTE format('ALTER FUNCTION %s OWNER TO %s', f, 10::regrole);
  SELECT string_agg(', ' || nullif(grantee, 0)::regrole, '') INTO grantees FROM pg_proc, aclexplode(proacl) WHERE oid = f;
  IF grantees IS NOT NULL THEN
    EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC%s CASCADE', f, grantees);
    EXECUTE format('GRANT ALL ON FUNCTION %s TO PUBLIC, %s', f, 10::regrole);
  END IF;
  EXECUTE format('ALTER EXTENSION plpgsql ADD FUNCTION %s', f);
END LOOP;
FOR t IN SELECT evtname FROM pg_event_trigger WHERE starts_with(evtname, 'pgtempest_guard') LOOP
  EXECUTE format('ALTER EVENT TRIGGER %1$I OWNER TO %s; ALTER EXTENSION plpgsql ADD EVENT TRIGGER %1$I', t, 10::regrole);
END LOOP; END $$;
COMMIT;
