package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// RoleOnDisk is the id of a role or database whose temp tables miss a RAM disk.
const RoleOnDisk = "role-on-disk"

func init() {
	register(rule{
		id: RoleOnDisk, priority: slowness, scope: anyDatabase, check: roleOnDisk, sampled: true, aboutRAMDisks: true,
		about:  "There is a RAM disk, but the temp tables of some sessions are still on disk",
		causes: []string{ChurnPattern},
		whyUnchecked: func(s Subject) *pgstat.Reason {
			return cmp.Or(s.Routes.Missing, s.Sessions.Missing, s.SmallTables.Missing)
		},
	})
}

// A Miss is a connected role whose temp tables do not reach a RAM disk.
type Miss struct {
	pgstat.Route
	// Seen is set if the role was seen to make temp tables.
	Seen   bool
	OnDisk pgstat.Usage
	PIDs   []int32 // of the sessions that have files on disk
}

// Misses lists the roles that miss a RAM disk, those seen to use temp tables first.
func Misses(s Subject) []Miss {
	var seen, possible []Miss
	for _, route := range s.Routes.OrZero() {
		if !s.covers(route.Database) {
			continue
		}
		_, hasDisk := ramDiskOf(s, route.Database)
		switch miss := missOf(s, route); {
		case route.Obstacle == pgstat.NotSet: // setup-drift reports that
		case route.Obstacle == pgstat.NoObstacle && len(miss.PIDs) == 0:
		case route.Obstacle != pgstat.NoRAMDisk && s.RAMDisks.Known() && !hasDisk: // the route was read before the disk went
		case miss.Seen:
			seen = append(seen, miss)
		case route.Obstacle != pgstat.NoRAMDisk:
			possible = append(possible, miss)
		}
	}
	return append(seen, possible...)
}

func missOf(s Subject, route pgstat.Route) Miss {
	miss, churns := Miss{Route: route}, stormOf(s.in(route.Database)).found()
	for _, session := range s.Sessions.OrZero() {
		if session.User != route.Role || session.Database != route.Database {
			continue
		}
		files, bytes := session.TempFiles.OnDisk, session.TempBytes.OnDisk
		areTables := !pgstat.MayBeSequences(files, bytes) || slices.Contains(s.SmallTables.OrZero(), session.PID)
		if files > 0 && (route.Obstacle != pgstat.NoObstacle || areTables) {
			miss.PIDs = append(miss.PIDs, session.PID)
			miss.OnDisk = pgstat.Usage{Files: miss.OnDisk.Files + files, Bytes: miss.OnDisk.Bytes + bytes}
		}
		// Short-lived tables come and go between two counts of the files, so statements count too.
		miss.Seen = miss.Seen || len(miss.PIDs) > 0 || session.Kind == "CREATE TEMP" ||
			churns && slices.Contains([]string{"DROP", "TRUNCATE"}, session.Kind)
	}
	return miss
}

func roleOnDisk(s Subject) (Finding, bool) {
	misses := Misses(s)
	if len(misses) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Summary: missSummary(misses[0]),
		Cost:    "These temp tables are on disk, so their work gains nothing from the RAM disk. Nothing fails.",
		Risk:    "The tables then take room on a RAM disk. A grant also lets the role put a permanent table there, which setup's guard refuses.",
	}
	// A little work on disk does no harm, and may have been left there on purpose.
	missed := func(role string) bool {
		return slices.ContainsFunc(misses, func(m Miss) bool { return m.Role == role && m.Seen })
	}
	its := s.ServerTime.OrZero().Where(func(w *pgstat.Work) bool { return w.Database == s.DB.Name && missed(w.Role) })
	f.warnIf(f.priceDisk(s, its) && misses[0].Seen && stormOf(s).lasts)
	var stakes []stake
	onDisk := func(session *pgstat.Session) bool { return session.Database == s.DB.Name && missed(session.User) }
	for _, session := range sessionsWhere(s, onDisk) {
		stakes = append(stakes, stakeOf(session, float64(session.TempFiles.OnDisk)+session.Churn.PerSecond()))
	}
	f.blame(stakes, 0, nil)
	f.nameCulprit(", from ")
	var lines []string
	for _, miss := range misses {
		line := fmt.Sprintf("%s in %s: %s", miss.Role, miss.Database, obstacleText(miss.Obstacle))
		if len(miss.PIDs) > 0 {
			line += fmt.Sprintf("; %s (%s) on disk, of %s",
				units.Plural(miss.OnDisk.Files, "file"), units.Bytes(miss.OnDisk.Bytes), units.Plural(int64(len(miss.PIDs)), "session"))
		}
		lines = append(lines, line)
		adviseOnMiss(&f, s, miss)
	}
	f.noteEach(lines)
	return f, true
}

func missSummary(miss Miss) string {
	if miss.Obstacle == pgstat.NoRAMDisk {
		return "Temp tables of " + miss.Database + " are on disk"
	}
	return fmt.Sprintf("Some temp tables of %s are on disk (%s)", miss.Database, obstacleText(miss.Obstacle))
}

func obstacleText(o pgstat.Obstacle) string {
	switch o {
	case pgstat.NotGranted:
		return "no grant"
	case pgstat.Overridden:
		return "an override"
	case pgstat.NoRAMDisk:
		return "the database has none"
	}
	return "old connections"
}

func adviseOnMiss(f *Finding, s Subject, miss Miss) {
	role, database := quote.Identifier(miss.Role), quote.Identifier(miss.Database)
	switch miss.Obstacle {
	case pgstat.NotGranted:
		f.Fixable = true
		f.propose(fix(RoleOnDisk).Run("", " to grant CREATE on the tablespace."))
	case pgstat.NoRAMDisk:
		f.Fixable = true
		f.propose(fix(RoleOnDisk).Run("", " to give the database a RAM disk of its own, once its sessions have dropped their temp tables."))
	case pgstat.Overridden:
		f.propose(advice.SQL{
			Before: "A setting of the role or of the database overrides temp_tablespaces. Remove it:",
			Statements: fmt.Sprintf("ALTER ROLE %s RESET temp_tablespaces; ALTER ROLE %[1]s IN DATABASE %s RESET temp_tablespaces; "+
				"ALTER DATABASE %[2]s RESET temp_tablespaces;", role, database),
		})
	default:
		f.advise("A temp table never moves, not even on TRUNCATE.")
		f.proposeReconnecting(s, miss.Database)
		f.propose(advice.Command{Job: advice.Recycle, Finding: RoleOnDisk}.Run("", " to end the idle ones whose temp tables are all empty."))
		f.advise("A new session misses the RAM disk too if it sets temp_tablespaces itself, " +
			"and in its first transaction after a reload of the configuration.")
	}
}

func (f *Finding) proposeReconnecting(s Subject, database string) {
	f.adviseReconnect(s, "Have the pool reconnect its sessions, for example by a limit on their lifetime, or with PgBouncer's RECONNECT.")
	if line := s.Poolers.OrZero().Reconnect(database); line != "" {
		f.propose(advice.SQL{Before: "This command has PgBouncer close each connection when its client lets go of it:", Statements: line})
	}
}

// WaysToReconnect are the pooler's and the platform's own, which end no session.
func WaysToReconnect(s Subject) advice.Remedy {
	f, _ := roleOnDisk(s)
	f.Remedy = nil
	f.proposeReconnecting(s, s.DB.Name)
	return f.Remedy
}

// Stragglers lists the sessions whose temp tables would be in RAM if they reconnected.
func Stragglers(s Subject) (pids []int32) {
	for _, miss := range Misses(s) {
		if miss.Obstacle == pgstat.NoObstacle {
			pids = append(pids, miss.PIDs...)
		}
	}
	return pids
}
