CREATE SCHEMA pgtempest_guard;
CREATE FUNCTION pgtempest_guard.refuse_lasting() RETURNS event_trigger LANGUAGE plpgsql AS $guard$
-- pgtempest guard, format 1
DECLARE
  culprit pg_catalog.text;
BEGIN
  IF TG_EVENT OPERATOR(pg_catalog.=) 'ddl_command_start' THEN
    IF pg_catalog.current_query() OPERATOR(pg_catalog.!~*) E'\\mconcurrently\\M' THEN RETURN; END IF;
    SELECT 'this index' INTO culprit FROM pg_catalog.pg_tablespace t
    WHERE t.spcname OPERATOR(pg_catalog.=) 'temp_ram' AND pg_catalog.pg_tablespace_location(t.oid) OPERATOR(pg_catalog.=) '{location}' AND (pg_catalog.current_query() OPERATOR(pg_catalog.~*) E'\\mtablespace\\s*"?temp\\_ram(?!\\w)'
      OR TG_TAG OPERATOR(pg_catalog.=) 'CREATE INDEX' AND pg_catalog.current_query() OPERATOR(pg_catalog.!~*) E'\\mtablespace\\M'
        AND pg_catalog.current_setting('default_tablespace') OPERATOR(pg_catalog.=) 'temp_ram');
  ELSE
    PERFORM FROM pg_catalog.pg_event_trigger_ddl_commands() WHERE schema_name OPERATOR(pg_catalog.<>) 'pg_temp';
    IF NOT FOUND THEN RETURN; END IF;
    SELECT c.oid::pg_catalog.regclass::pg_catalog.text INTO culprit
    FROM pg_catalog.pg_tablespace t, pg_catalog.pg_event_trigger_ddl_commands() d,
      LATERAL (SELECT d.objid UNION ALL SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid OPERATOR(pg_catalog.=) d.objid) made,
      LATERAL (SELECT xmin, * FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) made.objid OFFSET 0) c
    WHERE t.spcname OPERATOR(pg_catalog.=) 'temp_ram' AND pg_catalog.pg_tablespace_location(t.oid) OPERATOR(pg_catalog.=) '{location}' AND c.reltablespace OPERATOR(pg_catalog.=) t.oid
      AND c.relpersistence OPERATOR(pg_catalog.<>) 't' AND pg_catalog.age(c.xmin) OPERATOR(pg_catalog.<=) 0;
  END IF;
  IF FOUND THEN
    RAISE EXCEPTION 'tablespace % is a RAM disk for temp tables, so % would be lost at the next reboot', 'temp_ram', culprit
      USING ERRCODE = 'invalid_parameter_value', HINT = 'Make it temporary, or put it in another tablespace.';
  END IF;
END
$guard$;
CREATE EVENT TRIGGER pgtempest_guard_start ON ddl_command_start WHEN TAG IN ('CREATE INDEX'{reindex})
  EXECUTE FUNCTION pgtempest_guard.refuse_lasting();
ALTER EVENT TRIGGER pgtempest_guard_start ENABLE ALWAYS;
CREATE EVENT TRIGGER pgtempest_guard_end ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
  'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER INDEX', 'ALTER MATERIALIZED VIEW', 'CREATE INDEX'{reindex})
  EXECUTE FUNCTION pgtempest_guard.refuse_lasting();
ALTER EVENT TRIGGER pgtempest_guard_end ENABLE ALWAYS;
