package pgstat

import "github.com/pgtempest/pgtempest/internal/pg/clue"

// A Database is one database's share of the cluster's temp tables, and what they cost it.
type Database struct {
	Name string
	// CatalogLock names the holder of a lock that keeps everybody out of it.
	CatalogLock string

	TempFiles, TempBytes Section[Split]
	Ownership            Section[Ownership]
	Churn                Section[Churn]
	// CatalogBytes is the size of its own catalogs that temp tables bloat, with their indexes.
	CatalogBytes Section[int64]
	// Catalogs is known only for a database that was connected to.
	Catalogs Section[[]Catalog]

	// Clues is opaque, as in a [Snapshot].
	Clues clue.Sealed
}

// For returns the snapshot with another of its Databases as its Database.
func (s Snapshot) For(d Database) Snapshot {
	s.Database, s.CatalogLock, s.Churn, s.Catalogs, s.Clues = d.Name, d.CatalogLock, d.Churn, d.Catalogs, d.Clues
	return s
}
