CREATE SCHEMA pgtempest_guard;
CREATE FUNCTION pgtempest_guard.refuse_lasting() RETURNS event_trigger LANGUAGE plpgsql
  SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $guard$
-- pgtempest guard, format 2
DECLARE
  destination name := current_setting('default_tablespace'); -- where a new index would go
  touched oid[];
  ram record;
  culprit text := 'this index';
BEGIN
  IF TG_EVENT = 'ddl_command_end' THEN
    touched := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands()
      WHERE classid = 'pg_class'::regclass AND schema_name <> 'pg_temp');
    IF cardinality(touched) = 0 THEN RETURN; END IF;
    touched := touched || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = ANY (touched));
  ELSE
    -- CREATE INDEX CONCURRENTLY and some forms of REINDEX commit before their end, and at
    -- their start only the text is known. Each is alone in its message, so read that once.
    IF current_setting('pgtempest.message_read', true) = statement_timestamp()::text THEN RETURN; END IF;
    -- A rollback forgets that note. Nothing is written before such a statement, except by another trigger.
    IF txid_current_if_assigned() IS NOT NULL THEN
      PERFORM FROM pg_event_trigger WHERE evtevent = TG_EVENT AND evtname < 'pgtempest_guard_start';
      IF NOT FOUND THEN RETURN; END IF;
    END IF;
    DECLARE
      noted text := set_config('pgtempest.message_read', statement_timestamp()::text, false);
      rest text COLLATE "C" := current_query();
      token text COLLATE "C";
      comment_depth int := 0;
      escape_mark text;
      -- The tokens, with a space after each. A quoted one starts with " and has chr(1) for a space.
      outline text COLLATE "C" := '';
      opening text := CASE TG_TAG WHEN 'REINDEX' THEN 'reindex ( ' ELSE 'create index concurrently ' END;
      target text[]; -- schema and name
    BEGIN
      IF strpos(lower(rest), CASE TG_TAG WHEN 'REINDEX' THEN 'tablespace' ELSE 'concurrently' END) = 0 THEN RETURN; END IF;
      LOOP
        -- Space and line comments, the start of a comment, a word, a quoted name, a string, a string with escapes, or a symbol.
        token := substring(rest FROM CASE WHEN comment_depth > 0 THEN $$^.*?(?:/\*|\*/)$$ ELSE
          $$^(?:(?:\s|--[^\n\r]*)+|/\*|(?:[\w$]|[^\x01-\x7f])+|(?:[uU]&)?(?:"[^"]*")+|(?:[uU]&)?(?:'[^']*')+|$$
          || CASE current_setting('standard_conforming_strings') WHEN 'on' THEN '[eE]' ELSE '[eE]?' END
          || $$'(?:[^'\\]|\\.|'\s*')*'|.)$$ END);
        EXIT WHEN token IS NULL OR lower(token) = 'where' OR token = ';' AND outline <> '';
        IF comment_depth = 0 AND token ~ '^[$](?![0-9])' THEN -- dollar quoting
          token := substring(rest FROM '^[$][^$]*[$]');
          token := token || split_part(rest, token, 2) || token;
        END IF;
        rest := substr(rest, length(token) + 1);
        IF comment_depth > 0 OR token = '/*' THEN
          comment_depth := comment_depth + CASE right(token, 2) WHEN '/*' THEN 1 ELSE -1 END;
        ELSIF token !~ $$^(\s|--|;)$$ AND (outline, lower(token)) <> ('create ', 'unique') THEN
          IF token ~ '^[uU]&' AND current_setting('server_version_num')::int >= 140000 THEN
            escape_mark := coalesce(substring(rest FROM $$(?i)^\s*uescape\s*'(.)'$$), $$\$$);
            token := unistr(translate(substr(token, 3), escape_mark || $$\$$, $$\$$ || escape_mark));
          END IF;
          outline := outline || translate(CASE
            WHEN token ~ '^[$](?![0-9])' THEN '"' || regexp_replace(token, '^[$][^$]*[$]|[$][^$]*[$]$', '', 'g')
            WHEN token ~ $$^([eE]|[uU]&)?["']$$ THEN
              '"' || replace(substring(token FROM $$["'](.*).$$), repeat(right(token, 1), 2), right(token, 1))
            WHEN token ~ $$^(?![0-9]).*[^\x01-\x7f]$$ THEN (parse_ident(token))[1]
            ELSE lower(token) END, ' ', chr(1)) || ' ';
          IF NOT starts_with(opening, left(outline, length(opening))) THEN RETURN; END IF;
        END IF;
      END LOOP;
      IF TG_TAG = 'REINDEX' THEN
        destination := translate(substring(outline FROM '.*[(,] tablespace "?([^ ]+)'), chr(1), ' ');
        target := regexp_match(outline, '[)] (?:table|index) (?:concurrently )?(?:"?([^ ]+) [.] )*"?([^ ]+)');
      ELSE
        destination := coalesce(translate(substring(outline FROM ' (?:[)]|distinct) tablespace "?([^ ]+)'), chr(1), ' '), destination);
        target := regexp_match(outline, ' on (?:only )?(?:[(] )?(?:"?([^ ]+) [.] )*"?([^ ]+)');
      END IF;
      IF destination IS NULL THEN RETURN; END IF;
      -- An index of a temp table is welcome.
      PERFORM FROM pg_class WHERE relname = translate(target[2], chr(1), ' ')::name AND relnamespace = pg_my_temp_schema()
        AND coalesce(target[1], 'pg_temp') ~ '^pg_temp(_[0-9]+)?$';
      IF FOUND THEN RETURN; END IF;
    END;
  END IF;

  -- A managed service restores a dump under a role that is no superuser, and has no RAM disk.
  IF NOT has_function_privilege('pg_ls_dir(text)', 'execute') THEN RETURN; END IF;
  -- Reading a link that is missing is an error. Paths and names are compared as bytes, for any encoding.
  SELECT oid, spcname INTO ram FROM pg_tablespace
  WHERE CASE WHEN spcname <> destination AND oid <> ALL (ARRAY(SELECT reltablespace FROM pg_class WHERE oid = ANY (touched))) THEN false
    WHEN oid::text IN (SELECT pg_ls_dir('pg_tblspc')) THEN replace(pg_tablespace_location(oid), $$\$$, $$\\$$)::bytea = '{location}'::bytea END
  LIMIT 1;
  IF NOT FOUND THEN RETURN; END IF;

  IF touched IS NOT NULL THEN
    -- ATTACH PARTITION reports only the parent. The indexes that it makes go where the parent's are, or else to the default.
    touched := touched || ARRAY(SELECT inhrelid FROM pg_inherits WHERE age(xmin) <= 0 AND inhparent = ANY (ARRAY(
      SELECT oid FROM pg_class WHERE oid = ANY (touched) AND relkind = 'I' AND (reltablespace = ram.oid OR destination = ram.spcname))));
    -- What was there before this transaction is left alone, so that it can be moved out.
    SELECT oid::regclass INTO culprit FROM (SELECT xmin, * FROM pg_class WHERE oid = ANY (touched) OFFSET 0) c
    WHERE reltablespace = ram.oid AND relpersistence <> 't' AND age(xmin) <= 0 LIMIT 1;
    IF NOT FOUND THEN RETURN; END IF;
  END IF;
  RAISE EXCEPTION 'tablespace % is a RAM disk for temp tables, so % would be lost at the next reboot',
    CASE getdatabaseencoding() WHEN 'UTF8' THEN ram.spcname::text ELSE encode(replace(ram.spcname, $$\$$, $$\\$$)::bytea, 'escape') END, culprit
    USING ERRCODE = 'invalid_parameter_value',
      HINT = 'Make it temporary, or put it in another tablespace. With LIKE of a temp table, add EXCLUDING INDEXES.';
END
$guard$;
CREATE EVENT TRIGGER pgtempest_guard_start ON ddl_command_start WHEN TAG IN ('CREATE INDEX'{reindex})
  EXECUTE FUNCTION pgtempest_guard.refuse_lasting();
ALTER EVENT TRIGGER pgtempest_guard_start ENABLE ALWAYS;
CREATE EVENT TRIGGER pgtempest_guard_end ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO',
  'CREATE MATERIALIZED VIEW', 'CREATE SCHEMA', 'ALTER TABLE', 'ALTER INDEX', 'ALTER MATERIALIZED VIEW', 'CREATE INDEX'{reindex})
  EXECUTE FUNCTION pgtempest_guard.refuse_lasting();
ALTER EVENT TRIGGER pgtempest_guard_end ENABLE ALWAYS;
