package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/internal/text/tty"
)

type benchFlags struct {
	bench.Options
	yes, json bool
}

func newBenchCommand(o *options) *cobra.Command {
	var f benchFlags
	cmd := &cobra.Command{
		Use:   "bench [URI]",
		Short: "Measure temp tables on disk against RAM, on this host",
		Long: "Bench runs the same work on disk and on a RAM disk, in a throwaway cluster that has the " +
			"server's programs, settings and file system. It needs no setup and changes nothing.\n\n" +
			"Workloads:\n  " + strings.Join(bench.WorkloadIDs(), "\n  "),
		Example: "  sudo pgtempest bench\n  sudo pgtempest bench --levers --only pooled --rounds 9 --turn 1s --yes",
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), o, args) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.Levers, "levers", false, "also rank other changes to the pooled workload")
	flags.StringSliceVar(&f.Only, "only", nil, "run only these `workloads`")
	flags.IntVar(&f.Rounds, "rounds", 0, "how often to measure each side, from 3 to 20 (default 5, fewer on a slow host)")
	flags.Var((*seconds)(&f.TurnTime), "turn", "length of one measurement, up to 3s")
	flags.Lookup("turn").DefValue = "300ms"
	flags.BoolVarP(&f.yes, "yes", "y", false, "load the host without asking")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *benchFlags) run(ctx context.Context, o *options, args []string) error {
	server, err := f.confirmServer(ctx, o, args)
	if err != nil {
		return err
	}
	ascii := o.ascii || tty.ASCIIOnly()
	progress := benchProgress{ascii: ascii}
	report, err := f.Launch(ctx, server, progress.show)
	progress.clear()
	if _, refused := errors.AsType[*bench.RefusedError](err); refused {
		return &exitError{exitRefused, err}
	}
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("the benchmark was interrupted, and has cleaned up")
	case err != nil:
		return err
	case f.json:
		return writeJSON(os.Stdout, report)
	}
	_, err = fmt.Println(strings.Join(report.Lines(76, ascii), "\n"))
	return err
}

// confirmServer checks the flags, finds the server and gets consent to load its host.
func (f *benchFlags) confirmServer(ctx context.Context, o *options, args []string) (server connect.Config, err error) {
	if err := f.Check(); err != nil {
		return server, usageError(err)
	}
	if err := cmp.Or(o.accept(args), o.refuseIfReadOnly("bench")); err != nil {
		return server, err
	}
	choices, err := o.resolve(ctx, 30*time.Second)
	if err != nil {
		return server, err
	}
	choice := choices.All[0]
	if choice.Trouble != nil {
		return server, choice.Trouble
	}
	notice := strings.Join(plain.Wrap(bench.Notice, 76, ""), "\n")
	fmt.Fprintf(os.Stderr, "Server: %s port %d\n%s\n", plain.Line(choice.Host), choice.Port, notice)
	if f.Rounds != 0 || f.TurnTime != 0 {
		fmt.Fprintln(os.Stderr, "--rounds and --turn change how long it takes.")
	}
	if !f.yes {
		err = confirm(ctx, "run the benchmark")
	}
	return choice.Config, err
}

// benchProgress draws a bar on a terminal, and elsewhere prints a line for each round.
type benchProgress struct {
	ascii bool
	stage string
}

func (b *benchProgress) show(p bench.Progress) {
	step := plain.Line(p.Step)
	if width, _, err := term.GetSize(int(os.Stderr.Fd())); err == nil {
		const cells = 24
		line := fmt.Sprintf("[%-*s] %3.0f%% %s", cells, bench.Bar(p.Done, cells, b.ascii), 100*p.Done, step)
		fmt.Fprint(os.Stderr, "\r", ansi.Truncate(line, cmp.Or(width, 80)-1, ""), ansi.EraseLineRight)
	} else if stage, _, _ := strings.Cut(step, ":"); stage != b.stage {
		b.stage = stage
		fmt.Fprintln(os.Stderr, stage)
	}
}

func (*benchProgress) clear() {
	if isTerminal(os.Stderr) {
		fmt.Fprintln(os.Stderr, "\r"+ansi.EraseLineRight)
	}
}
