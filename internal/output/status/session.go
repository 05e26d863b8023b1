package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

// This file words a session's page, for status --pid and for the console alike.

// A Fact is one line of it.
type Fact struct{ Label, Text string }

func orUnknown(known bool, text string) string {
	if !known {
		return "unknown"
	}
	return text
}

// SessionFacts describes a session of a snapshot.
func SessionFacts(s *pgstat.Snapshot, session pgstat.Session) []Fact {
	since := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return " for " + units.Duration(s.TakenAt.Sub(t))
	}
	facts := []Fact{
		{"session", fmt.Sprintf("role %s in database %s, connected%s", cmp.Or(session.User, "none"), session.Database, since(session.Started))},
		{"client", session.Who().String()},
		{"state", cmp.Or(session.State, "unknown") + since(session.StateSince)},
	}
	if !session.Transaction.IsZero() {
		facts[2].Text += ", in a transaction" + since(session.Transaction)
	}
	if session.WaitType != "" {
		facts = append(facts,
			Fact{"waits on", session.WaitType + " " + session.WaitEvent + pids(", blocked by", s.LockWaitOf(session.PID).Blockers)})
	}
	var blocked []int32
	for _, wait := range s.LockWaits.Value {
		if slices.Contains(s.LockWaitOf(wait.PID).Blockers, session.PID) {
			blocked = append(blocked, wait.PID)
		}
	}
	if blocked != nil {
		facts = append(facts, Fact{"blocks", strings.TrimSpace(pids("", blocked))})
	}
	files, bytes, churn := session.TempFiles, session.TempBytes, session.Churn
	return append(facts,
		Fact{"uses", fmt.Sprintf("private memory %s, CPU %s, spills %s", orUnknown(session.MemoryKnown, units.Bytes(session.MemoryBytes)),
			orUnknown(session.CPU.Known, units.Percent(session.CPU.PerSecond)), orUnknown(s.Spills.Known(), units.Bytes(session.SpillBytes)))},
		Fact{"temp files", orUnknown(session.TempKnown, amount(pgstat.Usage{Files: files.InRAM, Bytes: bytes.InRAM})+" in RAM, "+
			amount(pgstat.Usage{Files: files.OnDisk, Bytes: bytes.OnDisk})+" on disk")},
		Fact{"churn", orUnknown(session.ChurnKnown, fmt.Sprintf("%s created, %s truncated and %s dropped a second",
			units.Figure(churn.Created), units.Figure(churn.Truncated), units.Figure(churn.Dropped)))},
	)
}

func pids(words string, list []int32) string {
	if len(list) == 0 {
		return ""
	}
	names := each(func(pid int32) string {
		if pid == 0 {
			return "a prepared transaction"
		}
		return fmt.Sprint("pid ", pid)
	})(firstFew(list))
	if rest := len(list) - len(names); rest > 0 {
		names = append(names, fmt.Sprintf("and %d more", rest))
	}
	return words + " " + strings.Join(names, ", ")
}

// TableTitles are the columns of [TableCells].
var TableTitles = [...]string{"SIZE", "PLACE", "ROWS", "DEAD ROWS", "XID AGE", "TEMP TABLE"}

// TableCells writes one temp table. The name is last, and is not yet safe to print.
func TableCells(t pgstat.TempTable) [len(TableTitles)]string {
	size, place := "?", "?"
	if t.SizeKnown {
		size = units.Bytes(t.Bytes)
	}
	if t.PlaceKnown {
		place = map[bool]string{true: "RAM", false: "disk"}[t.InRAM]
	}
	return [...]string{size, place, units.Count(t.Rows), units.Count(t.DeadRows), units.Count(t.XIDAge), t.Name}
}

// TablesNote says what the list of a session's tables may lack or wrongly hold, or "".
func TablesNote(session pgstat.Session, tables []pgstat.TempTable) string {
	switch {
	case !session.Transaction.IsZero():
		return "Tables that its open transaction has made or truncated cannot be seen yet."
	case len(tables) == 0:
		return "It has no temp table."
	case session.TempKnown && session.TempFiles.Total() == 0:
		return "It has no temp file, so an earlier session may have left these tables."
	}
	return ""
}

// SessionText is the output of status --pid. The snapshot has only that session.
func SessionText(s pgstat.Snapshot, tables pgstat.Reading[[]pgstat.TempTable]) string {
	session := s.Sessions.Value[0]
	var out strings.Builder
	facts := slices.Concat([]Fact{{"pid", fmt.Sprint(session.PID)}}, SessionFacts(&s, session), []Fact{{"statement", session.Statement}})
	for _, fact := range facts {
		fmt.Fprintf(&out, "%-11s %s\n", fact.Label, plain.Line(fact.Text))
	}
	if !tables.Known() {
		return out.String() + "\nIts temp tables are unknown: " + reason(tables) + ".\n"
	}
	out.WriteByte('\n')
	row := func(c [len(TableTitles)]string) {
		fmt.Fprintf(&out, "%8s  %-5s %13s %13s %13s  %s\n", c[0], c[1], c[2], c[3], c[4], plain.Line(c[5]))
	}
	for i, table := range tables.Value {
		if i == 0 {
			row(TableTitles)
		}
		row(TableCells(table))
	}
	if note := TablesNote(session, tables.Value); note != "" {
		fmt.Fprintln(&out, note)
	}
	return out.String()
}
