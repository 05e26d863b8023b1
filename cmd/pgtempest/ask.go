package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// confirm asks whether to do something, such as "run the benchmark", and fails on anything but yes.
func confirm(ctx context.Context, action string) error {
	if !isTerminal(os.Stdin) {
		return usageError(errors.New("nothing was changed, since there is no terminal to ask on: add --yes to " + action))
	}
	fmt.Fprintf(os.Stderr, "%s%s? [y/N] ", strings.ToUpper(action[:1]), action[1:])
	answered := make(chan string, 1)
	go func() {
		answer, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is no
		answered <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return nil
		}
	}
	return errors.New("nothing was changed")
}

func promptPassword(role string) (string, error) {
	fmt.Fprintf(os.Stderr, "Password for user %s: ", plain.Line(role))
	defer fmt.Fprintln(os.Stderr)
	fd := int(os.Stdin.Fd())
	before, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	// In raw mode Ctrl-C is a key, so it cannot leave the terminal without echo.
	if _, err := term.MakeRaw(fd); err != nil {
		return "", err
	}
	password, err := term.NewTerminal(noEcho{os.Stdin}, "").ReadPassword("")
	if err != nil {
		err = errors.New("no password was given")
	}
	return password, errors.Join(err, term.Restore(fd, before))
}

// noEcho reads from a terminal and writes nothing to it.
type noEcho struct{ *os.File }

func (noEcho) Write(p []byte) (int, error) { return len(p), nil }

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
