package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// Spilling is the id of sorts, hashes and logical decoding that do not fit in their memory.
const Spilling = "spilling"

func init() {
	register(rule{
		id: Spilling, priority: slowness, scope: watchedDatabase, check: spilling, sampled: true,
		about:        "Sorts, hashes, index builds or logical decoding write temp files",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.Spilling.WhyUnknown() },
		inDoubt:      spillsAreInDoubt,
	})
}

const (
	// Spills are worth a line from one rate or size, and can be a warning from the next.
	notableSpills, heavySpills = 512 << 10, 10 << 20 // a second
	notableSpill, hugeSpill    = 64 * units.MiB, units.GiB
	// habitualRuns is more than one statement's few sorts.
	habitualRuns = 5
)

// spillGain is what the same statements gained in memory, when that was measured. One kind gained nothing.
var spillGain = pgstat.Gain{Low: 0, High: 0.35}

func spilling(s Subject) (Finding, bool) {
	all := s.Spilling.OrZero().In(s.DB.Name)
	if len(all.Spillers) == 0 {
		return Finding{}, false
	}
	bytes, files := all.Rates()
	largest := slices.MaxFunc(all.Spillers, func(a, b pgstat.Spiller) int { return cmp.Compare(a.Held, b.Held) })
	if bytes < notableSpills && largest.Held < notableSpill {
		return Finding{}, false
	}
	f := Finding{
		Summary: fmt.Sprintf("Statements spill %s a second to disk", units.Bytes(int64(bytes))),
		Cost:    "What does not fit in memory is written to temp files and read back. The time shown is all that these statements take.",
		Risk:    "Each sort and hash of each session may take all the memory that the new value allows. A few statements get slower in memory.",
	}
	var stakes []stake
	for _, one := range all.Spillers {
		stakes = append(stakes, stake{client: one.Client, amount: one.BytesPerSecond + float64(one.Held)/all.Over.Seconds()/1000})
		for _, pid := range one.PIDs {
			if listedSession(s, pid) != nil {
				stakes = append(stakes, stake{client: one.Client, pid: pid})
			}
		}
	}
	f.blame(stakes, 0, nil)
	f.note("%s and %s a second, over %s", units.Bytes(int64(bytes)), units.PluralFigure(files, "file"), units.Duration(all.Over))
	noteSpillers(&f, all)

	large := priceSpills(&f, s, all)
	heavy, repeated := spillHabit(s)
	f.warnIf(large && heavy && repeated)
	if largest.Held >= hugeSpill || largest.Slot != "" && largest.Held >= notableSpill {
		nameHugeSpill(&f, s, largest)
	} else if slot := all.Spillers[0].Slot; slot != "" {
		f.Summary = fmt.Sprintf("Logical decoding for slot %s spills %s a second to disk", slot, units.Bytes(int64(bytes)))
	}
	f.nameCulprit(", from ")
	adviseOnSpills(&f, s)
	return f, true
}

// priceSpills reports whether the cost is large. It takes that for granted if the statements were too short to be sampled.
func priceSpills(f *Finding, s Subject, all pgstat.Spilling) bool {
	listed := all.Spillers[:min(len(all.Spillers), 2*maxListed)]
	part := s.ServerTime.OrZero().Where(func(w *pgstat.Work) bool {
		return w.Statement != "" && slices.ContainsFunc(listed, func(one pgstat.Spiller) bool { return one.Did(w) })
	})
	large := f.price(s, part, spillGain)
	f.Estimated = false // it does not rest on the causes
	return large || len(part) == 0 || all.BytesPerSecond() >= 5*heavySpills
}

// isOneOff reports whether it is a restore, or maintenance. Only an application builds the same index again and again.
func isOneOff(one pgstat.Spiller, over time.Duration) bool {
	const manyBuilds = 20
	return one.Application == "pg_restore" || one.Setting() == pgstat.MaintenanceWorkMem && (one.Runs < manyBuilds || over < 30*time.Second)
}

func spillHabit(s Subject) (heavy, repeated bool) {
	all := s.Spilling.OrZero().In(s.DB.Name)
	habit := all.Where(func(one pgstat.Spiller) bool { return !isOneOff(one, all.Over) })
	var runs float64
	for _, one := range habit.Spillers {
		runs += one.Runs
	}
	return habit.BytesPerSecond() >= heavySpills, runs >= habitualRuns && hasLasted(s)
}

func spillsAreInDoubt(s Subject) bool {
	heavy, repeated := spillHabit(s)
	return heavy && !repeated
}

func noteSpillers(f *Finding, all pgstat.Spilling) {
	var lines []string
	for _, one := range all.Spillers {
		if one.BytesPerSecond < all.BytesPerSecond()/50 && one.Held < notableSpill {
			continue
		}
		f.addShape(one.Statement)
		name := "a statement that was not caught"
		if i := slices.Index(f.Statements, one.Statement); i >= 0 {
			name = "the " + [maxListed]string{"first", "second", "third", "fourth", "fifth"}[i] + " statement"
		}
		line := fmt.Sprintf("%s spilled %s, about %s each", name, units.Plural(int64(one.Runs+0.5), "time"), units.Bytes(one.Run.Bytes))
		switch {
		case one.Slot != "":
			line = fmt.Sprintf("slot %s spills %s a second, and has %s in pg_replslot",
				one.Slot, units.Bytes(int64(one.BytesPerSecond)), units.Bytes(one.Held))
		case one.BytesPerSecond < 1:
			line = fmt.Sprintf("an open cursor or a waiting statement keeps %s", units.Bytes(one.Held))
		case one.Workers > 0:
			line += ", with " + units.Plural(int64(one.Workers), "parallel worker")
		}
		lines = append(lines, line)
	}
	f.noteEach(lines)
}

// nameHugeSpill does not wait for a habit: one such spill can fill a disk.
func nameHugeSpill(f *Finding, s Subject, one pgstat.Spiller) {
	f.Summary = "One statement has spilled " + units.Bytes(one.Held)
	if one.Slot != "" {
		f.Summary = fmt.Sprintf("Logical decoding for slot %s has spilled %s", one.Slot, units.Bytes(one.Held))
	}
	f.warnIf(one.Held >= hugeSpill && !isOneOff(one, 0))
	holders := sessionsWhere(s, func(session *pgstat.Session) bool { return session.SpillBytes > 0 && session.Who() == one.Client })
	if len(holders) > 0 && one.Slot == "" {
		holder := slices.MaxFunc(holders, func(a, b *pgstat.Session) int { return cmp.Compare(a.SpillBytes, b.SpillBytes) })
		f.blameSession(holder)
		f.propose(endSession(Spilling, cmp.Or(holder.Leader, holder.PID)).Within("If it is a mistake, end it with ", "."))
	}
	disks := s.Disks.OrZero()
	if len(disks) == 0 {
		return
	}
	disk := slices.MaxFunc(disks, func(a, b pgstat.Disk) int { return cmp.Compare(a.Spills.Bytes, b.Spills.Bytes) })
	free := disk.Bytes.Size - disk.Bytes.Used
	f.note("%s has %s free", disk.Path, units.Bytes(free))
	if rate := max(one.BytesPerSecond, disk.Bytes.TempGrowth); rate >= notableSpills {
		fullIn := time.Duration(float64(free) / rate * float64(time.Second))
		f.Summary += fmt.Sprintf(" (at this rate %s is full in %s)", disk.Path, units.Duration(fullIn))
		f.warnIf(one.Held >= free/2)
	}
}

func adviseOnSpills(f *Finding, s Subject) {
	culprits := SpillsToCure(s)
	if len(culprits.Spillers) == 0 {
		f.advise("Nothing shows whose the spills are. Run pgtempest on the server's host, or set log_temp_files.")
		return
	}
	top := culprits.Spillers[0]
	switch {
	case top.Held > 0 && top.BytesPerSecond < 1:
		f.advise("The files go when the cursor is closed, or the transaction ends.")
	case MemoryFor(top).Likely > MostSpillMemory(s):
		f.Risk = "A statement that reaches temp_file_limit fails."
		f.advise("That is too much for any %s. Set temp_file_limit for role %s to protect the disk.", top.Setting(), top.Role)
		f.adviseVendor("Change the statement so that it spills less.")
	default:
		f.Fixable = true
		f.propose(fix(Spilling).Run(fmt.Sprintf("To see what a larger %s for role %s would do, ", top.Setting(), top.Role), "."))
		f.advise("A RAM disk does not help, because spills never go to it.")
	}
}

// SpillsToCure are a database's spills that one setting of one role decides: those of the role that spills most.
func SpillsToCure(s Subject) pgstat.Spilling {
	type scope struct{ role, setting string }
	known := s.Spilling.OrZero().In(s.DB.Name).Where(func(one pgstat.Spiller) bool { return one.Role != "" })
	var worst scope
	sums := map[scope]float64{{}: -1}
	for _, one := range known.Spillers {
		its := scope{one.Role, one.Setting()}
		sums[its] += one.BytesPerSecond
		if sums[its] > sums[worst] {
			worst = its
		}
	}
	return known.Where(func(one pgstat.Spiller) bool { return scope{one.Role, one.Setting()} == worst })
}

// MostSpillMemory is the largest value that is worth proposing.
func MostSpillMemory(s Subject) int64 {
	const most = 2 * units.GiB
	return min(most, cmp.Or(s.Host.OrZero().MemoryBytes/8, most))
}

// A Need is the value of a setting with which a statement would stop spilling. Its spills tell that only roughly.
type Need struct{ Least, Likely, Most int64 }

// MemoryFor estimates a spiller's need.
func MemoryFor(one pgstat.Spiller) Need {
	processes := int64(1 + one.Workers)
	bytes, files := float64(one.Run.Bytes/processes), one.Run.Files/processes
	times := func(least, likely, most float64) Need {
		return Need{int64(least * bytes), int64(likely * bytes), int64(most * bytes)}
	}
	// Only a hash join makes many small files. It spills both of its sides, and needs room for only one.
	if files >= 4 && bytes/float64(files) < 256<<20 && one.Setting() == pgstat.WorkMem {
		return times(0.1, 0.7, 1.5)
	}
	// A sort of very narrow rows needs the most. While that is little memory, it is not worth a second try.
	const little = 32 * units.MiB
	need := times(0.5, 2.2, 5.5)
	need.Likely = max(need.Likely, min(need.Most, little))
	return need
}
