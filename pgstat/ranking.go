package pgstat

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/clue"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// freshCatalogs is about the size of the churned catalogs in a new database.
const freshCatalogs = 2 * units.MiB

func (d *Database) churn() float64 {
	if !d.Churn.Known() {
		return 0
	}
	return d.Churn.Value.Created + d.Churn.Value.Truncated
}

// wasted is the space in the catalogs that are over twice their true size.
func wasted(clues *clue.Set) (bytes int64) {
	for _, b := range clues.Bloat.Value {
		if b.Bytes >= 2*b.Compact {
			bytes += b.Bytes - b.Compact
		}
	}
	return bytes
}

// trouble ranks databases. Each part is about 1 at the level that gives a warning.
func (d *Database) trouble() float64 {
	if d.CatalogLock != "" {
		return math.MaxFloat32
	}
	clues := clue.Open(d.Clues)
	suspect := float64(max(0, d.CatalogBytes.Value-freshCatalogs)) / float64(64*units.MiB) // large catalogs may be honest
	if clues.Bloat.Known {
		suspect = float64(wasted(clues)) / float64(16*units.MiB)
	}
	// Bloat is never urgent, so it does not outrank a storm.
	return d.churn()/100 + math.Log2(1+suspect)/2 + min(1, float64(clues.Orphans.Value.Tables)+float64(len(clues.OldTables.Value))) +
		float64(d.TempBytes.Value.Total())/float64(256*units.MiB) + float64(d.TempFiles.Value.Total())/50_000
}

// rankDatabases gives each database its share of the files, and the readings of its own, and sorts them.
func (s *sources) rankDatabases(of *Snapshot, from clusterFiles, conns *monitorConns, t *tour) []rankedDatabase {
	facts, catalogFiles, writes := s.server.Latest().Value, latest(&s.catalogFiles), latest(&s.writes)
	fileChurn := latest(&s.fileChurn)
	shares, inUse := from.shares(of.Ownership.Value), map[uint32]bool{}
	for _, b := range from.list.sessions {
		inUse[b.database] = true
	}
	var unvisited clue.Sealed
	if t != nil {
		unvisited = of.Clues // only the cluster's are known
		maps.DeleteFunc(t.byOID, func(oid uint32, _ *watchedDatabase) bool { return facts.databases[oid].OID == 0 })
	}
	databases, ranking := make([]Database, len(facts.databases)), make([]rankedDatabase, 0, len(facts.databases))
	for oid, listed := range facts.databases {
		share := shares[oid]
		r := rankedDatabase{Database: &databases[len(ranking)], inUse: inUse[oid]}
		if listed.Builtin && !r.inUse && share.files.Total() == 0 && listed.Name != conns.focused() {
			continue
		}
		*r.Database = Database{
			Name: listed.Name, Clues: unvisited, Ownership: derive(of.Ownership, share.ownership),
			TempFiles: derive(of.TempFiles, share.files), TempBytes: derive(of.TempBytes, share.bytes),
		}
		if t != nil {
			if r.watched = t.watched(listed); r.watched.gone.Load() {
				continue
			}
			r.watched.copyResults(r.Database)
		} else if listed.Name == of.Database {
			r.Churn, r.Catalogs, r.Clues = of.Churn, of.Catalogs, of.Clues
		}
		if lock := conns.catalogLock(listed.Name); lock != nil {
			r.CatalogLock = lock.Error()
		}
		if fileChurn.Known() {
			r.Churn = derive(fileChurn, Churn(fileChurn.Value.Database(oid)))
		} else if fileChurn.Problem != "" && (listed.Name != conns.focused() || t != nil && !r.inUse) {
			r.Churn = s.churnFromOutside(r.Churn, oid, writes, of.TakenAt)
		}
		r.CatalogBytes = catalogBytes(r.Catalogs, catalogFiles, oid)
		r.trouble = r.Database.trouble()
		ranking = append(ranking, r)
	}
	slices.SortFunc(ranking, func(a, b rankedDatabase) int {
		if a.trouble != b.trouble {
			return cmp.Compare(b.trouble, a.trouble)
		}
		return cmp.Compare(a.Name, b.Name)
	})
	return ranking
}

// churnFromOutside is the churn of a database that is not read at every tick, and whose files cannot be seen.
func (s *sources) churnFromOutside(own Section[Churn], oid uint32, writes Section[databaseWrites], now time.Time) Section[Churn] {
	const longestValid = time.Minute
	w, listed := writes.Value[oid]
	switch {
	case own.Problem != "":
	case writes.Known() && listed && w.compared && now.Sub(w.at) > recentWork:
		return derive(writes, Churn{})
	case now.Sub(own.At) > longestValid:
		return Section[Churn]{}
	}
	return own
}

// catalogBytes takes the later of two measures: that of the files, and that of a visit.
func catalogBytes(visited Section[[]Catalog], onHost Section[map[uint32]int64], oid uint32) Section[int64] {
	if bytes, ok := onHost.Value[oid]; ok && (!visited.Known() || onHost.At.After(visited.At.Add(recentWork))) {
		return derive(onHost, bytes)
	}
	var bytes int64
	for _, c := range visited.Value {
		if !isShared(c.Name) {
			bytes += c.Bytes
		}
	}
	return derive(visited, bytes)
}

// isShared reports whether a catalog is one for the whole cluster.
func isShared(catalog string) bool {
	return slices.Contains([]string{
		"pg_shdepend", "pg_shdescription", "pg_shseclabel", "pg_authid", "pg_auth_members", "pg_database",
		"pg_db_role_setting", "pg_tablespace", "pg_parameter_acl", "pg_replication_origin", "pg_subscription",
	}, catalog)
}

// assembleDatabases fills Databases and, if they are all watched, makes the worst one the snapshot's own.
func (m *Monitor) assembleDatabases(to *Snapshot, from clusterFiles) {
	t, server := m.tour, latest(&m.sources.server)
	server.Problem = to.Server.Problem
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
	}
	ranking := m.sources.rankDatabases(to, from, m.conns, t)
	to.Databases = derive(server, make([]Database, len(ranking)))
	if server.Known() {
		to.Databases.At = to.TakenAt // the list is read seldom, but each figure has an age of its own
	}
	for i, r := range ranking {
		to.Databases.Value[i] = *r.Database
	}
	if t == nil {
		return
	}
	t.follow(ranking, to.TakenAt)
	to.Churn.Problem, to.Catalogs.Problem = server.Problem, server.Problem // until a database is listed
	for _, r := range ranking {
		if r.Name == m.conns.focused() {
			*to = to.For(*r.Database)
		}
		if own := r.watched.readers.Load(); own != nil && len(own.permanent.Latest().Value) > 0 {
			isOwn := func(o LastingObject) bool { return o.Database == r.Name }
			named := permanentObjects(server.Value, r.Name, from.disks.Value, own.permanent.Latest().Value, from.dirs())
			named = slices.DeleteFunc(named, func(o LastingObject) bool { return !isOwn(o) })
			to.Lasting.Value = slices.Concat(named, slices.DeleteFunc(to.Lasting.Value, isOwn))
		}
	}
}
