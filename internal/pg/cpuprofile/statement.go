package cpuprofile

// The kind of statement is read from the stack. That is exact for statements far
// shorter than any poll of pg_stat_activity, sees into functions, and asks the server nothing.

// A kind is a kind of statement, or of work that no statement asked for.
type kind struct {
	name string
	// rank decides between the kinds on one stack. At equal ranks, the outer one wins.
	rank int
}

// unknownKind is for a stack whose outer frames are missing.
var unknownKind = kind{"unknown", 0}

// kinds holds the functions by which each kind begins. A stripped server
// does not name those that tell SELECT from INSERT, UPDATE and DELETE.
var kinds = []struct {
	kind
	functions string
}{
	{kind{"background", 1}, "PostmasterMain"},
	{kind{"protocol", 2}, "PostgresMain"},
	{kind{"other command", 3}, "standard_ProcessUtility"},
	{kind{"parse and plan", 4}, "raw_parser parse_analyze parse_analyze_fixedparams parse_analyze_varparams " +
		"parse_analyze_withcb pg_rewrite_query " +
		"standard_planner GetCachedPlan"},
	{kind{"query", 4}, "standard_ExecutorStart standard_ExecutorRun standard_ExecutorFinish standard_ExecutorEnd"},
	{kind{"CREATE", 5}, "transformCreateStmt DefineRelation DefineIndex NewRelationCreateToastTable ExecCreateTableAs"},
	{kind{"DROP", 5}, "RemoveRelations RemoveObjects DiscardCommand"},
	{kind{"TRUNCATE", 5}, "ExecuteTruncate"},
	{kind{"ALTER", 5}, "AlterTable"},
	{kind{"COPY", 5}, "DoCopy"},
	{kind{"COMMIT", 5}, "CommitTransactionCommand"},
	{kind{"ROLLBACK", 5}, "AbortCurrentTransaction"},
	{kind{"VACUUM", 5}, "ExecVacuum"},
	{kind{"ANALYZE", 6}, "analyze_rel"},
	{kind{"idle session", 6}, "ProcessCatchupInterrupt"},
	{kind{"connect", 6}, "InitPostgres ProcessStartupPacket InitProcess fork_process"},
	{kind{"disconnect", 7}, "proc_exit do_exit"},
	{kind{"autovacuum", 8}, "AutoVacWorkerMain StartAutoVacWorker AutoVacLauncherMain StartAutoVacLauncher"},
	{kind{"background", 8}, "CheckpointerMain BackgroundWriterMain WalWriterMain StartupProcessMain"},
}
