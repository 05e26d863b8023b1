package ui

import (
	"context"
	"runtime/debug"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/views"
)

// profile is no query of the feed: it is about the whole server, and goes on when another database is opened.
func (l *live) profile(done func(views.Profile, error)) {
	ctx, stop := context.WithCancel(l.ctx)
	l.beforeExit = append(l.beforeExit, stop)
	connString, choice, disks, changing := l.feed.target.ConnString, l.choice, l.latest.RAMDisks, l.change != nil
	l.queue(func() tea.Msg {
		defer stop()
		p, err := cpuprofile.Take(ctx, connString, cpuprofile.DefaultLength)
		debug.FreeOSMemory() // the symbols take about as much as the rest of the console
		return answerMsg[views.Profile]{profileForViews(p), err, func(shown views.Profile, err error) {
			// A profile that a setup came in the middle of belongs to neither side.
			steady := disks.Known() && !changing && l.change == nil && len(disks.Value) == len(l.latest.RAMDisks.Value)
			if err == nil && p.WhyUnknown == "" && steady && choice == l.choice {
				l.feed.proof.AddProfile(proof.ProfileOf(p, l.latest.TakenAt, len(disks.Value) > 0))
			}
			done(shown, err)
		}}
	})
}

func profileForViews(p cpuprofile.Profile) views.Profile {
	rows := func(from []profile.Row) (to []views.ProfileRow) {
		for _, row := range from {
			to = append(to, views.ProfileRow(row))
		}
		return to
	}
	shown := views.Profile{Summary: profile.Summary(p), WhyUnknown: p.WhyUnknown}
	if p.WhyUnknown == "" {
		shown.FileSystem, shown.Tmpfs = p.Shares[cpuprofile.FileSystem], p.Shares[cpuprofile.Tmpfs]
		shown.Causes, shown.Statements, shown.Functions = rows(profile.Causes(p)), rows(profile.Statements(p)), rows(profile.Functions(p))
	}
	return shown
}
