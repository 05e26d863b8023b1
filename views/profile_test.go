package views

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func profiled(function string, fileSystem float64) cpuprofile.Profile {
	return cpuprofile.Profile{
		UserCores:  2,
		Shares:     cpuprofile.Shares{cpuprofile.FileSystem: fileSystem, cpuprofile.Other: 1 - fileSystem},
		Statements: []cpuprofile.Part{{Name: "TRUNCATE", Share: 1, Shares: cpuprofile.Shares{cpuprofile.FileSystem: 0.6}}},
		Functions:  []cpuprofile.Part{{Name: function, Share: 0.125, Shares: cpuprofile.Shares{cpuprofile.Locks: 1}}},
	}
}

// sampling is a console whose profiles end when the test says so.
type sampling struct {
	*Console
	asked []func(cpuprofile.Profile, error)
}

func openSampling(frame Frame) *sampling {
	s, actions := &sampling{}, (&fakeUI{text: "erp"}).actions()
	actions.Profile = func(done func(cpuprofile.Profile, error)) { s.asked = append(s.asked, done) }
	s.Console = NewConsole(Options{Actions: actions})
	s.Show(frame)
	return s
}

func (s *sampling) wantAsked(t *testing.T, times int) {
	t.Helper()
	if len(s.asked) != times {
		t.Fatalf("it has sampled %d times, want %d", len(s.asked), times)
	}
}

func withoutRAMDisk() Frame {
	frame := stormy(noon, "erp")
	frame.Snapshot.RAMDisks.Value = nil
	return frame
}

func TestTheProfilePaneSamplesOnlyWhenAsked(t *testing.T) {
	s := openSampling(stormy(noon, "erp"))
	press(s.Console, "2", "3", "4", "5", "6")
	s.wantAsked(t, 0)
	expect(t, press(s.Console, "tab", "p", "1", "8"), "▸8 Profile", "Sampling the server", "no:%")
	s.wantAsked(t, 1)
	s.asked[0](profiled("LWLock\x1b[2JAcquire", 0.2), nil)
	expect(t, press(s.Console, "1", "8"), "used 2.00 cores", "file system 20.0%", "run the wizard", "100.0% TRUNCATE",
		"12.5% LWLock�[2JAcquire")
	expect(t, ansi.Strip(s.Render(160, 48)), "run the wizard", "TRUNCATE 60% file system", "Acquire locks")
	s.Show(stormy(noon.Add(time.Hour), "erp"))
	expect(t, press(s.Console), "60m ago")
	s.wantAsked(t, 1)

	expect(t, press(s.Console, "p"), "sampling…", "20.0%")
	s.asked[1](cpuprofile.Profile{UserCores: 2, WhyUnknown: "it needs root"}, nil)
	expect(t, press(s.Console), "used 2.00 cores", "The shares are unknown: it needs root.", "no:%")
	for width := range 130 {
		s.profilerWith(profiled("f", 1)).Render(width, width/4)
	}
}

func (s *sampling) profilerWith(p cpuprofile.Profile) *Console {
	s.Press("p")
	s.asked[len(s.asked)-1](p, nil)
	return s.Console
}

func TestAProfileOfTheLastServerIsNotShownForTheNext(t *testing.T) {
	s := openSampling(stormy(noon, "erp"))
	press(s.Console, "8")
	s.Reset()
	s.asked[0](profiled("f", 0.2), nil)
	expect(t, press(s.Console), "Sampling the server", "no:20.0%")
}

func TestAllEightTabsFitIn80Columns(t *testing.T) {
	s := openSampling(cluster(noon, "erp"))
	for digit := range strings.SplitSeq("12345678", "") {
		expect(t, strings.Split(press(s.Console, digit), "\n")[1], "Overview", "7 Databases", "8 CPU", "▸")
	}
}

func TestTheWizardShowsTheFileSystemBeforeAndAfter(t *testing.T) {
	s := openSampling(withoutRAMDisk())
	expect(t, press(s.Console, "6"), "Ready.", "You need not wait")
	s.asked[0](profiled("f", 0.135), nil)
	expect(t, press(s.Console, "1", "6"), "takes 13.5% of the server's CPU. A RAM disk saves at most")
	s.wantAsked(t, 1)

	s.Show(stormy(noon.Add(time.Second), "erp"))
	expect(t, press(s.Console, "6", "enter"), "Sampling the server")
	s.asked[1](profiled("f", 0.016), nil)
	expect(t, press(s.Console), "still on disk")
}

func TestTheWizardDoesNotDependOnAProfile(t *testing.T) {
	s := openSampling(withoutRAMDisk())
	expect(t, press(s.Console, "6", "enter"), "What should move")
	s.asked[0](cpuprofile.Profile{}, errors.New("it must run on the database host"))
	press(s.Console, "esc")
	s.asked[1](cpuprofile.Profile{WhyUnknown: "it needs root"}, nil)
	expect(t, press(s.Console), "Ready.", "is unknown: it needs root", "no:0.0%")
}
