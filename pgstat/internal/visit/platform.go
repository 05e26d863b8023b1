package visit

import (
	"context"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/collect"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/sessions"
)

// It is a Tick reading so that a quick look has it too, and keeps its own slow pace.
var _ = register(schedule.Tick, (*platformReader).read).
	publish(func(_ *collect.Assembly, to *pgstat.Database, r pgstat.Reading[platformFacts]) {
		to.Build = pgstat.Derive(r, r.Value.build)
		if to.Platform == nil {
			to.PlatformUse = r.Value.use
		}
	})

type platformFacts struct {
	build pgstat.Build
	use   pgstat.PlatformUse
}

type platformReader struct {
	use pgstat.PlatformUse
	at  time.Time
}

// buildSQL takes a setting for on if it is so for any role.
const buildSQL = `
	select coalesce(array_agg(name) filter (where is_on), '{}'), coalesce(array_agg(name) filter (where not is_on), '{}')
	from unnest($1::text[]) name, lateral (
		select bool_or(value ~* '^(on|t|y|1)') as is_on from (
			select current_setting(name, true) as value
			union all
			select split_part(setting, '=', 2) from pg_db_role_setting, unnest(setconfig) setting
			where starts_with(setting, name || '=') and setdatabase in (0, $2::oid)) settings) state`

func (r *platformReader) read(ctx context.Context, v Visit) (platformFacts, error) {
	list := collect.Sessions.Latest(v.Set).Value
	if v.quiet && list.ClientsOf(v.OID) == nil || v.Effort < pgstat.Complete && time.Since(r.at) < time.Minute {
		return platformFacts{}, schedule.ErrNoNews
	}
	build, err := connect.Row[pgstat.Build](ctx, v, buildSQL, platform.Settings(), v.OID)
	for _, p := range platform.All {
		if err == nil && r.use.Platform == nil && list.Platforms[v.OID].Platform == nil {
			r.use, err = findByTables(ctx, v, p)
		}
	}
	if err == nil {
		r.at = time.Now()
	}
	return platformFacts{build, r.use}, err
}

// firstColumnsSQL reads a few entries of pg_class's index on names. A colon sorts just after the digits.
const firstColumnsSQL = `
	select relname::text, attname::text, pg_get_userbyid(relowner)::text
	from (select oid, relname, relowner, relpersistence from pg_class
	      where relname >= ($1::text || '0')::name and relname < ($1::text || ':')::name order by relname limit 50) c,
	     lateral (select attname from pg_attribute where attrelid = c.oid and attnum = 1 offset 0) a
	where relpersistence = 't'`

// findByTables knows a platform whose sessions are idle, or whose statements this role may not see.
func findByTables(ctx context.Context, v Visit, p *platform.Platform) (pgstat.PlatformUse, error) {
	tables, err := connect.Rows[struct{ Name, Column, Owner string }](ctx, v, firstColumnsSQL, p.TempPrefix)
	var suspect string
	for _, t := range tables {
		if p.IsTempName(t.Name) && p.FirstColumn.MatchString(t.Column) {
			return pgstat.PlatformUse{Platform: p, Owner: t.Owner}, nil
		} else if p.IsTempName(t.Name) {
			suspect = t.Owner
		}
	}
	if suspect == "" || v.Effort == pgstat.Steady {
		return pgstat.PlatformUse{}, err
	}
	return listenForMarks(ctx, v, p, suspect)
}

// listenForMarks is for a single look, whose few lists of sessions can all miss a brief statement.
func listenForMarks(ctx context.Context, v Visit, p *platform.Platform, role string) (pgstat.PlatformUse, error) {
	const tries, pause, mostCost = 100, 3 * time.Millisecond, 100 * time.Millisecond
	for try, before := 0, v.Cost; try < tries && v.Cost-before < mostCost; try++ {
		statements, err := connect.Rows[struct{ Text []byte }](ctx, v, `
			select substr(textsend(pg_stat_get_backend_activity(id)), 1, 240) from pg_stat_get_backend_idset() id
			where pg_stat_get_backend_dbid(id) = $1 and pg_get_userbyid(pg_stat_get_backend_userid(id)) = $2
			  and pg_stat_get_backend_activity_start(id) > now() - interval '1 s'`, v.OID, role)
		if err != nil {
			return pgstat.PlatformUse{}, err
		}
		for _, statement := range statements {
			if signs := (sessions.Signs{}).With(p, string(statement.Text)); signs.TempName && signs.Mark {
				return pgstat.PlatformUse{Platform: p, Owner: role}, nil
			}
		}
		schedule.Sleep(ctx, pause)
	}
	return pgstat.PlatformUse{}, nil
}
