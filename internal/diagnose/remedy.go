package diagnose

import (
	"slices"

	"github.com/pgtempest/pgtempest/internal/text/advice"
)

// advise adds a sentence of plain advice to the remedy.
func (f *Finding) advise(format string, args ...any) { f.propose(advice.Textf(format, args...)) }

// propose adds the actions that the remedy does not have yet.
func (f *Finding) propose(actions ...advice.Action) {
	for _, action := range actions {
		if !slices.Contains(f.Remedy, action) {
			f.Remedy = append(f.Remedy, action)
		}
	}
}

// adviseFirst puts a sentence before the rest of the remedy.
func (f *Finding) adviseFirst(format string, args ...any) {
	f.Remedy = append(advice.Remedy{advice.Textf(format, args...)}, f.Remedy...)
}

// nameDatabase keeps the remedy's commands to the finding's database. They would otherwise act on others too.
func (f *Finding) nameDatabase() {
	for i, action := range f.Remedy {
		command, ok := action.(advice.Command)
		if ok && command.Database == "" {
			command.Database = f.Database
			f.Remedy[i] = command
		}
	}
}

func fix(id string) advice.Command { return advice.Command{Job: advice.Fix, Finding: id} }

func endSession(id string, pid int32) advice.Command {
	return advice.Command{Job: advice.EndSession, Finding: id, PID: pid}
}

func command(job advice.Job) advice.Command { return advice.Command{Job: job} }
