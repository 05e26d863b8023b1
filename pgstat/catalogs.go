package pgstat

import "time"

// A Catalog is a system table that temp tables bloat.
type Catalog struct {
	Name      string
	HeapBytes int64
	Bytes     int64 // with indexes and TOAST
	Growth    Rate  // of Bytes
	// DeadRows is the statistics system's estimate. It takes a visit, so it was Counted earlier than the sizes may be.
	DeadRows int64
	Counted  time.Time
	Vacuumed time.Time // zero if not since the statistics were reset
}

// Bloat is a catalog's table, or one of its indexes, against the size that
// VACUUM FULL would give it. Catalogs under 4 MiB are not measured.
type Bloat struct {
	Catalog        string
	Name           string // the same as Catalog for the table
	Bytes, Compact int64
	// Sampled is set when Compact is rough, because only some pages were read.
	Sampled bool
	// These are the catalog's statistics when it was measured.
	DeadRows int64
	Vacuumed time.Time
}
