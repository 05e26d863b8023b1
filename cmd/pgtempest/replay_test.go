package main

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/watch/history"
	"github.com/pgtempest/pgtempest/pgstat"
)

func latestRecording(stateDir string) (*history.Recording, error) {
	chosen, err := history.Choose(stateDir, connect.Config{})
	if err != nil {
		return nil, err
	}
	return history.Open(chosen.Dir)
}

func TestReplayShowsWhatTheConsoleSawWithNoServer(t *testing.T) {
	t.Parallel()
	c := pgtest.Start(t)
	c.MountByHand("fast", "8m")
	term := console(t, c)
	term.Await("in RAM          0", "pg_class")
	// recorded waits for a sample that passes the check, and returns its time of day.
	recorded := func(check func(history.Sample) bool) (clock string) {
		pgtest.Until(t, "it is recorded", func() bool {
			if recording, err := latestRecording(c.StateDir); err == nil {
				_, last := recording.Span()
				sample, ok := recording.At(last)
				clock = last.Local().Format(time.TimeOnly)
				return ok && check(sample)
			}
			return false
		})
		return clock
	}
	calm := recorded(func(s history.Sample) bool { return s.Snapshot.TempFiles.Known() })
	recorded(func(s history.Sample) bool { return s.Snapshot.TakenAt.Local().Format(time.TimeOnly) != calm })
	c.Admin().Exec("CREATE TABLE ledger TABLESPACE fast AS SELECT 1 id", "CREATE TEMP TABLE secret_name AS SELECT 1 id")
	recorded(func(s history.Sample) bool {
		creates := func(s pgstat.Session) bool { return s.Kind == "CREATE TEMP" }
		return len(s.Snapshot.Permanent.Value) > 0 && slices.ContainsFunc(s.Snapshot.Sessions.Value, creates)
	})
	term.Press("q")
	term.Wait()
	c.Stop(syscall.SIGINT)

	if result := pgtest.Finish(t, c.Pgtempest("replay")); result.Code != exitUsage {
		t.Errorf("with no terminal: %+v", result)
	}
	term = pgtest.NewTerminal(t, c.Pgtempest("replay", "--at", calm), 100, 30)
	term.Await(calm+"  replay", "in RAM          0")
	term.Press("\x1b[C")
	term.AwaitGone(calm + "  replay") // the timeline may begin at that time too
	term.Press("\x1b[D")
	term.Await(calm + "  replay")
	term.Press("]")
	term.Await(" ! ")
	term.Press("[")
	term.AwaitGone(" ! ")
	term.Press("nnn") // the RAM disk that was mounted by hand causes earlier findings
	term.Await(" ! ")
	term.Press("t", "never", pgtest.Enter)
	term.Await(`"never"`)
	term.Press(pgtest.CtrlU, calm, pgtest.Enter)
	term.Await(calm + "  replay")
	term.Press(" 2")
	if screen := term.Await("CREATE TEMP"); strings.Contains(screen, "secret_name") {
		t.Errorf("statement text was recorded:\n%s", screen)
	}
	term.Press("K")
	term.Await("This is a recording")
}
