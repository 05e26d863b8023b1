package provision

import (
	"context"
	"fmt"

	"github.com/pgtempest/pgtempest/internal/tempfiles"
)

// lastingIn names a database's permanent and unlogged objects in the tablespace,
// and gives the statements that move them out.
func (s *site) lastingIn(ctx context.Context, d database) (names, moves []string, err error) {
	switch {
	case s.tablespace == nil:
		return nil, nil, nil
	case d.Tablespace == s.tablespace.OID:
		return []string{"the whole of database " + d.Name},
			[]string{fmt.Sprintf("ALTER DATABASE %s SET TABLESPACE pg_default;", identifier(d.Name))}, nil
	case !d.Connectable:
		return nil, nil, nil // its files, if it has any, still stop an unmount
	}
	objects, err := rows[struct{ Name, Kind string }](ctx, s.link, d.Name, `
		select oid::regclass::text, case when relkind in ('i', 'I') then 'INDEX' when relkind = 'm' then 'MATERIALIZED VIEW' else 'TABLE' end
		from pg_class where reltablespace = $1 and relpersistence <> 't' and relnamespace <> 'pg_toast'::regnamespace
		order by 1`, s.tablespace.OID)
	for _, object := range objects {
		names = append(names, fmt.Sprintf("%s in database %s", object.Name, d.Name))
		moves = append(moves, fmt.Sprintf("ALTER %s %s SET TABLESPACE pg_default; -- in database %q", object.Kind, object.Name, d.Name))
	}
	return names, moves, err
}

// checkNothingLasting refuses to mount over, or unmount beneath, data that is meant to last.
func (s *site) checkNothingLasting(ctx context.Context, databases ...database) error {
	var allNames, allMoves []string
	for _, d := range databases {
		names, moves, err := s.lastingIn(ctx, d)
		if err != nil {
			return err
		}
		allNames, allMoves = append(allNames, names...), append(allMoves, moves...)
	}
	if len(allNames) == 0 {
		return nil
	}
	return refuse("move it out or drop it, then run this again",
		"tablespace %q holds data that is meant to last, and that this would lose: %s", s.name, listed(allNames)).with(allMoves...)
}

// holdsLastingFiles reports whether a directory has a lasting relation's file with anything in it.
func holdsLastingFiles(ctx context.Context, dir string) (holds bool, err error) {
	err = tempfiles.Each(ctx, dir, func(file tempfiles.Entry) {
		if file.Kind == tempfiles.Lasting && !holds {
			size, _, _ := file.Stat()
			holds = size > 0
		}
	})
	return holds, err
}
