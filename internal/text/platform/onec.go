package platform

import "regexp"

const (
	memoryCatalog = "enable_temp_memory_catalog"
	smallInMemory = "enable_temp_rd_buffers"
	onlineAnalyze = "online_analyze.enable"
	reload        = " SELECT pg_reload_conf();"
	leaveOff      = "Leave online_analyze off."
)

var anyChurn = []Need{FewerCreates, FewerEmptyings, FewerAnalyzes}

// OneC is 1C:Enterprise. The sources of its levers are listed in docs/platforms.md.
var OneC = &Platform{
	ID: "1c", Name: "1C",
	TempPrefix:  "tt",
	Marks:       []string{"_Q_000_F_0", "_Q_001_F_0", "._Fld", "._IDRRef", "index tmpind_", "SELECT FASTTRUNCATE ("},
	FirstColumn: regexp.MustCompile(`^_(?:q_\d{3}_f_\d{3}|fld\d+|idrref$)`),

	Reconnect: "Have 1C restart its working processes (rphost), which renews its connections: set a restart interval or schedule " +
		"in the properties of the 1C cluster, for example with rac cluster update --lifetime-limit=86400.",
	Levers: []Lever{
		{
			For: anyChurn, Setting: onlineAnalyze, When: On,
			Words: "Turn online_analyze off, since recent versions of 1C run ANALYZE themselves:",
			SQL:   "ALTER SYSTEM SET " + onlineAnalyze + " = off;" + reload,
		},
		{
			For: []Need{Statistics}, Setting: onlineAnalyze, When: Off,
			Words: "If this version of 1C does not analyze its temp tables, have online_analyze do it:",
			SQL:   "ALTER SYSTEM SET online_analyze.table_type = 'temporary'; ALTER SYSTEM SET " + onlineAnalyze + " = on;" + reload,
		},
		{
			For: []Need{FewerCreates, FewerEmptyings}, Setting: smallInMemory, When: Off,
			Words: "Try " + smallInMemory + " on a test server: a temp table of up to 32 kB then needs no file, but sessions take more memory.",
		},
		{
			For: []Need{FewerCreates, FewerAnalyzes}, Setting: memoryCatalog, When: Off,
			Words: "If the disks are busy and the CPUs are not, try " + memoryCatalog + " on a test server: " +
				"temp tables then leave no dead catalog rows. It can need a restart, and is slower on fast disks.",
		},
		{
			For: anyChurn, Setting: memoryCatalog, When: Absent,
			Words: "Try a newer build of PostgreSQL for 1C: it can keep temp tables out of the catalog (" + memoryCatalog + ") " +
				"and small ones off the disk (" + smallInMemory + ").",
		},
		{For: anyChurn, Setting: onlineAnalyze, When: Off, Words: leaveOff},
		{For: anyChurn, Setting: onlineAnalyze, When: Absent, Words: leaveOff},
	},
	LessChurn: "In the configuration's queries, make no temp table (INTO) inside a loop, and index one (INDEX BY) only if it is large.",
	Hiders:    []Hider{{memoryCatalog, Catalog}, {smallInMemory, Files}},
}
