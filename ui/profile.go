package ui

import (
	"context"
	"runtime/debug"

	tea "github.com/charmbracelet/bubbletea"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func (l *live) profile(done func(cpuprofile.Profile, error)) {
	ctx, stop := context.WithCancel(l.ctx)
	l.beforeExit = append(l.beforeExit, stop)
	f, disks, changing := l.feed, l.latest.RAMDisks, l.change != nil
	l.queue(func() tea.Msg {
		defer stop()
		p, err := cpuprofile.Take(ctx, f.target.Server, cpuprofile.DefaultLength)
		debug.FreeOSMemory() // the symbols take about as much as the rest of the console
		return answerMsg[cpuprofile.Profile]{p, err, func(p cpuprofile.Profile, err error) {
			// A profile that a setup came in the middle of belongs to neither side.
			steady := disks.Known() && !changing && l.change == nil && len(disks.Value) == len(l.latest.RAMDisks.Value)
			if err == nil && p.WhyUnknown == "" && steady && f == l.feed {
				f.monitor.UseProfile(p)
				l.feed.recorder.AddProfile(proof.ProfileOf(p, l.latest.TakenAt, len(disks.Value) > 0))
			}
			done(p, err)
		}}
	})
}
