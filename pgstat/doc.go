// Package pgstat is what is known about a PostgreSQL cluster's temp tables: the [Snapshot] and its types.
// It does no I/O. Package monitor, beneath it, takes the snapshots, and never writes to the server or its host.
//
// A Snapshot is made of readings. Each [Reading] has its own age, so a locked catalog, a hung mount
// or a missing privilege costs only the readings behind it, which then give their [Reason].
//
// Names and statements are as the server holds them, except that passwords are
// hidden. They may contain anything, terminal escapes included.
package pgstat
