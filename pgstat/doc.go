// Package pgstat reads what temporary tables are doing to a PostgreSQL server
// and its host. It never writes to either.
//
// [Take] gives one [Snapshot], and a [Monitor] gives a stream of them. A
// Snapshot is made of sections. Each [Section] has its own source and cadence,
// so a locked catalog, a hung mount or a missing privilege costs only the
// sections behind it, which then say why.
//
// Its cost is limited: each source gets a fixed share of one core. On a small
// server every section is fresh at every tick; on a huge one the costly
// sections are read less often, and their age shows it.
//
// A Monitor uses two connections, and a third for occasional slow queries. It
// holds no transaction open and leaves nothing behind in a connection pooler.
//
// Names and statements are as the server holds them, except that passwords are
// hidden. They may contain anything, terminal escapes included.
package pgstat
