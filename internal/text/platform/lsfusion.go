package platform

import "regexp"

const inParameters = " Set it in lsFusion, under Administration > System > Settings > Parameters."

// LSFusion is lsFusion. Its levers are in Settings.java and SQLSession.java of its source.
var LSFusion = &Platform{
	ID: "lsfusion", Name: "lsFusion",
	TempPrefix:  "t_",
	Marks:       []string{"SET default_statistics_target=10;", "SET default_statistics_target=DEFAULT", "(k0,", "(k0 ", " jkey0", " jprop0"},
	FirstColumn: regexp.MustCompile(`^(?:k0|dumb)$`),

	Reconnect: "Have lsFusion renew its connections sooner: raise percentRestartConnections, which is 1 by default, " +
		"in every periodRestartConnections of 60 seconds. It carries the temp tables over." + inParameters,
	Levers: []Lever{
		{
			For: []Need{FewerTruncates},
			Words: "Have lsFusion empty small tables with DELETE: raise deleteFromInsteadOfTruncateForTempTablesThreshold " +
				"from 0 to about 1000 rows." + inParameters +
				" A VACUUM can follow each DELETE, and before PostgreSQL 16 that is slow while pg_class is large.",
		},
		{
			For: []Need{FewerCreates},
			Words: "Have lsFusion keep its tables for reuse: raise tempTablesCountThreshold, which is 40 by default, " +
				"and tempTablesTimeThreshold, 240 seconds." + inParameters,
		},
		{
			For:   []Need{FewerIdleSessions},
			Words: "Have lsFusion keep fewer idle connections: lower freeConnections, which is 12 by default." + inParameters,
		},
	},
	LessChurn: "Work on sets of objects in place of loops, so that fewer small temp tables are filled and emptied.",
}
