package remedy

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/fix"
)

const tempBuffers = "temp_buffers"

// settingsOf are the findings whose remedy is a setting of a role in a database.
var settingsOf = map[string][]string{
	diagnose.Spilling:    {pgstat.WorkMem, pgstat.MaintenanceWorkMem, pgstat.DecodingWorkMem},
	diagnose.TempBuffers: {tempBuffers},
}

// Revertible reports whether a finding's remedy can be taken back with [Options.Revert].
func Revertible(id string) bool { return settingsOf[id] != nil }

// PlanRevertAll is [Options.Revert] for all such findings, in one database or in all.
func PlanRevertAll(ctx context.Context, target provision.Target, database string) (*provision.Plan, error) {
	return fix.PlanRevertSettings(ctx, target, database, slices.Concat(slices.Collect(maps.Values(settingsOf))...)...)
}

func (r request) planSetting(ctx context.Context, roles []string, name string, value int64, review ...string) (*provision.Plan, error) {
	plan, err := fix.PlanSetting(ctx, r.target, roles, name, value)
	if err != nil || len(plan.Steps) == 0 {
		return plan, err
	}
	plan.Warnings = append(review, plan.Warnings...)
	command := advice.Command{Job: advice.Fix, Finding: r.finding.ID, Database: r.finding.Database}
	plan.Afterwards = append(plan.Afterwards, "To take it back, run "+command.Line()+" --revert, or press U in the console's Findings pane.")
	return plan, nil
}

// memoryToGive is half of what is left once the RAM disks and the temp buffers are full. The
// other half is for what was not seen: a statement with several sorts, or a busier hour.
func memoryToGive(s diagnose.Subject) (int64, error) {
	if why := cmp.Or(s.Host.WhyUnknown(), s.RAMDisks.WhyUnknown()); why != nil {
		return 0, &provision.RefusalError{Cause: "no value is safe while the server's memory is not known", Next: why.Text}
	}
	left, _ := protection.SpareMemory(s.Host.Value.MemoryBytes, s.Host.Value.AvailableBytes)
	for _, disk := range s.RAMDisks.Value {
		left -= disk.SizeBytes - disk.UsedBytes
	}
	for _, session := range s.Sessions.Value {
		if session.TempFiles.Total() > 0 {
			buffers := cmp.Or(s.Database(session.Database).TempSettings.Value.TempBuffers, 8*units.MiB)
			left -= max(0, buffers-session.TempBytes.Total())
		}
	}
	return max(0, left/2), nil
}

func tooMuchMemory(name string, value, needed, room int64, next string) error {
	return &provision.RefusalError{
		Cause: fmt.Sprintf("%s of %s could take %s, and only %s is safe beside the RAM disks and temp buffers. "+
			"Running out of memory restarts the server", name, units.Bytes(value), units.Bytes(needed), units.Bytes(room)),
		Next: next,
	}
}

func (r request) setTempBuffers(ctx context.Context) (*provision.Plan, error) {
	proposed, roles := diagnose.BuffersToSet(r.snapshot)
	value := cmp.Or(r.Value, proposed)
	needed := value * int64(max(1, len(r.sessionsOf(r.snapshot, roles))))
	if value > r.snapshot.DB.TempSettings.Value.TempBuffers {
		room, err := memoryToGive(r.snapshot)
		if err != nil {
			return nil, err
		}
		if needed > room {
			return nil, tooMuchMemory(tempBuffers, value, needed, room, "have only the session that needs it SET temp_buffers")
		}
	}
	return r.planSetting(ctx, roles, tempBuffers, value,
		fmt.Sprintf("The sessions that are connected now could take up to %s with this value.", units.Bytes(needed)), r.finding.Risk)
}

func (r request) sessionsOf(s diagnose.Subject, roles []string) []pgstat.Session {
	return slices.DeleteFunc(slices.Clone(s.Sessions.OrZero()), func(session pgstat.Session) bool {
		return session.Database != r.finding.Database || !slices.Contains(roles, session.User) || session.Leader != 0
	})
}

// A spillCure is the spills that one setting decides.
type spillCure struct {
	pgstat.Spilling
	fix.RoleSetting
}

// removed is the share of the spilled bytes that a value would keep in memory, by one of the estimates of each need.
func (c spillCure) removed(value int64, estimate func(diagnose.Need) int64) float64 {
	fits := c.Where(func(one pgstat.Spiller) bool { return estimate(diagnose.MemoryFor(one)) <= value })
	return fits.BytesPerSecond() / max(c.BytesPerSecond(), 1)
}

// concurrency is the most sessions that were busy together, and the most processes of one.
func (c spillCure) concurrency() (sessions, processes int) {
	for _, one := range c.Spillers {
		sessions, processes = max(sessions, one.AtOnce), max(processes, 1+one.Workers)
	}
	return sessions, processes
}

func (c spillCure) memory(value int64) int64 {
	sessions, processes := c.concurrency()
	if c.Name != pgstat.WorkMem { // the workers of an index build share it
		return value * int64(sessions)
	}
	return int64(float64(value)*c.HashFactor) * int64(sessions*processes)
}

// proposal is the least value that is likely to remove nine tenths of the spills, or else all that any value could.
func (c spillCure) proposal(most int64) int64 {
	likely := func(need diagnose.Need) int64 {
		if need.Likely <= c.Bytes { // it has that much, and still spills
			return min(need.Most, most)
		}
		return need.Likely
	}
	value, goal := roundUp(c.Bytes*3/2), min(0.9, c.removed(most, likely))
	for c.removed(value, likely) < goal {
		value = roundUp(value + 1)
	}
	return value
}

// roundUp gives whole megabytes, in steps of a quarter of a power of two: 64, 80, 96, 112, 128.
func roundUp(bytes int64) int64 {
	step := max(units.MiB, int64(1)<<bits.Len64(uint64(bytes))/8)
	return (bytes + step - 1) / step * step
}

func (r request) setSpillMemory(ctx context.Context) (*provision.Plan, error) {
	c := spillCure{Spilling: diagnose.SpillsToCure(r.snapshot)}
	room, err := memoryToGive(r.snapshot)
	if err == nil {
		c.RoleSetting, err = fix.SettingOf(ctx, r.target, c.Spillers[0].Role, c.Spillers[0].Setting())
	}
	if err != nil {
		return nil, err
	}
	if r.Value == 0 && spilledByOlder(c.Spilling, c.Changed) > c.BytesPerSecond()/2 {
		return nil, &provision.RefusalError{
			Cause: fmt.Sprintf("%s is %s already, but the sessions that spill connected before that change", c.Name, units.Bytes(c.Bytes)),
			Next:  "have the pool reconnect, and run pgtempest doctor then",
		}
	}
	value := cmp.Or(r.Value, c.proposal(diagnose.MostSpillMemory(r.snapshot)))
	if c.memory(value) > room && value > c.Bytes {
		next := "change the statement, or set temp_file_limit to protect the disk"
		if safe := room / c.memory(units.MiB) * units.MiB; safe > c.Bytes {
			next += fmt.Sprintf(". The most that is safe is --value %dMB, which %s", safe/units.MiB, c.outlook(safe))
		}
		return nil, tooMuchMemory(c.Name, value, c.memory(value), room, next)
	}
	return r.planSetting(ctx, []string{c.Role}, c.Name, value, c.review(value, room)...)
}

// outlook ends a sentence that begins with a value.
func (c spillCure) outlook(value int64) string {
	low := c.removed(value, func(need diagnose.Need) int64 { return need.Most })
	high := c.removed(value, func(need diagnose.Need) int64 { return need.Least })
	likely := c.removed(value, func(need diagnose.Need) int64 { return need.Likely })
	is, bounds := "is probably", fmt.Sprintf(" (%.0f%% to %.0f%%)", 100*low, 100*high)
	if high-low < 0.01 {
		is, bounds = "is", ""
	}
	switch {
	case likely < 0.005:
		return is + " too little to stop any spill"
	case likely > 0.995:
		return is + " enough to stop all the spills"
	}
	return "stops about " + units.Percent(likely) + " of the spills" + bounds
}

func (c spillCure) review(value, room int64) (lines []string) {
	need := diagnose.MemoryFor(c.Spillers[0])
	lines = []string{fmt.Sprintf("The worst statement needs %s to %s, most likely %s.",
		units.Bytes(need.Least), units.Bytes(need.Most), units.Bytes(need.Likely))}
	for _, other := range []int64{roundUp(value / 2), value, 2 * value} {
		line := fmt.Sprintf("%dMB %s. All sessions together may then take %s",
			other/units.MiB, c.outlook(other), units.Bytes(c.memory(other)))
		switch {
		case other == value:
			lines = append(lines, "This plan: "+line+".")
		case c.memory(other) > room:
			lines = append(lines, line+", which is too much.")
		case other > c.Bytes:
			lines = append(lines, line+".")
		}
	}
	sessions, processes := c.concurrency()
	basis := "That memory is for " + units.Plural(int64(sessions), "busy session")
	if c.Name == pgstat.WorkMem {
		basis += fmt.Sprintf(" with %s each, and hash_mem_multiplier %g", units.Plural(int64(processes-1), "parallel worker"), c.HashFactor)
	}
	return append(slices.Compact(lines), fmt.Sprintf("%s. Up to %s is safe. A few statements get slower in memory.", basis, units.Bytes(room)))
}

// spilledByOlder is the bytes a second of the sessions that connected before a time.
func spilledByOlder(s pgstat.Spilling, before time.Time) (rate float64) {
	for pid, its := range s.ByPID {
		ran := func(one pgstat.Spiller) bool { return slices.Contains(one.PIDs, pid) }
		if s.Connected[pid].Before(before) && slices.ContainsFunc(s.Spillers, ran) {
			rate += its
		}
	}
	return rate
}

// spillsInterval is the usual time between two of the spills.
func (r request) spillsInterval() time.Duration {
	before := diagnose.SpillsToCure(r.snapshot)
	if len(before.Spillers) == 0 {
		return 0
	}
	return time.Duration(float64(before.Over) / before.Spillers[0].Runs)
}

// compareSpills does not count the old sessions against the remedy, and does not take a quiet server for a cure.
func (r request) compareSpills(ctx context.Context, after diagnose.Subject) (lines []string, next string) {
	before := diagnose.SpillsToCure(r.snapshot)
	top := before.Spillers[0]
	lines = []string{r.line("Before", fmt.Sprintf("role %s spilled %s a second", top.Role, units.Bytes(int64(before.BytesPerSecond()))))}
	setting, err := fix.SettingOf(ctx, r.target, top.Role, top.Setting())
	if err := cmp.Or(err, after.Spilling.WhyUnknown().Err()); err != nil {
		return append(lines, r.line("After", "unknown: "+err.Error())), "run pgtempest doctor again later"
	}
	now := after.Spilling.Value.In(r.finding.Database).Where(func(one pgstat.Spiller) bool {
		return one.Role == "" || one.Role == top.Role && one.Setting() == top.Setting()
	})
	oldRate := spilledByOlder(now, setting.Changed)
	unnamed := now.Where(func(one pgstat.Spiller) bool { return one.Role == "" }).BytesPerSecond()
	rate, over := now.BytesPerSecond(), units.Duration(now.Over)
	lines = append(lines, r.line("After", fmt.Sprintf("it spilled %s a second, over %s", units.Bytes(int64(rate)), over)))
	switch ran := len(after.ServerTime.OrZero().Where(top.Did)) > 0; {
	case rate-oldRate-unnamed > before.BytesPerSecond()/4:
		next = fmt.Sprintf("new sessions still spill. Run this again for a larger value, or take it back with --revert. "+
			"No value helps if the application sets %s itself", top.Setting())
	case oldRate > 0:
		lines = append(lines, fmt.Sprintf("The change has not reached the connections that are older than it, and they make %s of those spills. "+
			"Run pgtempest doctor when they have reconnected.", units.Percent(min(1, oldRate/rate))))
	case unnamed > before.BytesPerSecond()/10:
		lines = append(lines, "Nothing shows whose spills those are, so this proves nothing yet. Run pgtempest doctor in a minute.")
	case !ran && rate == 0:
		lines = append(lines, "The statement was not seen to run in that time, so this proves nothing yet. Run pgtempest doctor when it has.")
	}
	return lines, next
}
