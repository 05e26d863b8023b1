package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// TempSpaceFailures is the id of statements that have died for lack of temp space.
const TempSpaceFailures = "temp-space-failures"

func init() {
	register(rule{
		id: TempSpaceFailures, priority: outage, check: tempSpaceFailures,
		about:        "Statements have failed on a full disk, at temp_file_limit, or for lack of temp_buffers",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.TempFailures.WhyUnknown() },
	})
}

var tempLimitNames = [...]string{
	pgstat.SpillDisk:        "spills filled their disk",
	pgstat.TableDisk:        "the disk of temp tables was full",
	pgstat.TempFileLimit:    "spills reached temp_file_limit",
	pgstat.TempBuffersLimit: "temp_buffers had no free buffer",
}

func tempSpaceFailures(s Subject) (Finding, bool) {
	failures := filter(s.TempFailures.OrZero(), func(one pgstat.TempFailure) bool {
		// A disk is everybody's, but a limit harms only the database in which it is reached.
		return one.Limit <= pgstat.TableDisk || one.Database == "" || s.Watches(one.Database)
	})
	if len(failures) == 0 {
		return Finding{}, false
	}
	latest := failures[0]
	f := Finding{
		Severity: Warning,
		Summary:  fmt.Sprintf("%s failed because %s", units.Plural(int64(len(failures)), "statement"), tempLimitNames[latest.Limit]),
		Cost:     "The application gets an error, and its work is lost. While a disk is full, the writes of other sessions fail too.",
		Risk:     "A lower limit makes more statements fail, and a higher one lets them take more of the disk.",
	}
	located := filter(failures, func(one pgstat.TempFailure) bool { return one.Database != "" })
	if len(located) > 0 && !slices.ContainsFunc(located, func(one pgstat.TempFailure) bool { return one.Database != located[0].Database }) {
		f.Database = located[0].Database
	}
	var stakes []stake
	var counts [len(tempLimitNames)]int64
	for _, one := range failures {
		one = withLikelyCulprit(s, one)
		if listedSession(s, one.PID) == nil {
			one.PID = 0
		}
		stakes = append(stakes, stake{one.Client, one.PID, 1})
		f.addShape(one.Statement)
		counts[one.Limit]++
		if counts[one.Limit] == 1 {
			adviseOnFailure(&f, s, one)
		}
		if one.Limit <= pgstat.TableDisk && counts[one.Limit] > 1 && s.TakenAt.Sub(one.At) < time.Minute {
			f.Severity = Critical
		}
	}
	for limit, count := range counts {
		if count > 0 {
			f.note("%s: %s", tempLimitNames[limit], units.Plural(count, "time"))
		}
		if count > 0 && count < int64(len(failures)) {
			f.Summary = units.Plural(int64(len(failures)), "statement") + " failed for lack of temp space"
		}
	}
	f.note("the last one was %s ago, and this finding stays for %s after it",
		units.Duration(max(s.TakenAt.Sub(latest.At), time.Second)), units.Duration(pgstat.FailuresLast))
	if latest.Inferred {
		f.note("this is not from the server's log, so it is less sure: transactions were rolled back just as their spills reached that size")
	}
	f.blame(stakes, 0, nil)
	f.nameCulprit(", from ")
	return f, true
}

// withLikelyCulprit takes the largest spill that was seen, for a failure whose session is not known.
func withLikelyCulprit(s Subject, one pgstat.TempFailure) pgstat.TempFailure {
	if one.Role != "" || one.Limit != pgstat.SpillDisk && one.Limit != pgstat.TempFileLimit || s.TakenAt.Sub(one.At) > time.Minute {
		return one
	}
	var largest pgstat.Spiller
	for _, spiller := range s.Spilling.OrZero().Spillers {
		matches := one.Statement == "" || pgstat.SameStatement(one.Statement, spiller.Statement)
		if matches && spiller.Run.Bytes > largest.Run.Bytes && (one.Database == "" || one.Database == spiller.Database) {
			largest = spiller
		}
	}
	one.Client, one.Statement = largest.Client, cmp.Or(one.Statement, largest.Statement)
	return one
}

func adviseOnFailure(f *Finding, s Subject, one pgstat.TempFailure) {
	switch disk, inRAM := ramDiskOf(s, one.Database); {
	case one.Limit == pgstat.SpillDisk:
		f.advise("Stop the job that retries, and make room on the disk. " +
			"Set temp_file_limit below the free space, so that only this statement fails.")
		f.adviseVendor("Change the statement so that it spills less.")
	case one.Limit == pgstat.TempFileLimit:
		f.advise("If the statement must spill so much and the disk has room, raise temp_file_limit.")
		f.adviseVendor("Change the statement so that it spills less.")
	case one.Limit == pgstat.TempBuffersLimit:
		f.advise("Raise temp_buffers for that role.")
	case inRAM:
		resize := command(advice.Resize)
		resize.Database, resize.Size = disk.Database, 2*disk.SizeBytes
		f.propose(resize.Within("If the statement is right and there is memory for it, enlarge the RAM disk with ", "."))
	default:
		f.advise("Make room on the disk: no setting limits temp tables.")
		f.adviseVendor("Have the job make smaller temp tables.")
	}
}
