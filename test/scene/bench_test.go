//go:build scene

package scene

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const stormPause = 50 * time.Millisecond

func BenchmarkPeers(b *testing.B) {
	for _, size := range []struct {
		name    string
		divisor int
	}{{"full", 1}, {"tenth", 10}} {
		b.Run(size.name, func(b *testing.B) {
			s := newScene(b, size.divisor)
			fmt.Println("\n| Scene | Tool | Client + server CPU, % of a core | CPU at the start, s | First frame, ms | Peak MB | Sent, B/s |")
			for _, place := range []string{"disk", "tmpfs"} {
				if place == "tmpfs" {
					s.moveToRAM()
				}
				empty := s.fill(fullFiles / size.divisor)
				s.compare(size.name + ", " + place + ", idle")
				load := s.storm(stormPause)
				s.compare(size.name + ", " + place + ", storm")
				if place == "tmpfs" {
					stop := s.busy()
					s.compare(size.name + ", " + place + ", storm, none idle")
					stop()
				}
				load.Stop()
				empty()
			}
		})
	}
}

func BenchmarkLongStatements(b *testing.B) {
	s := newScene(b, 1)
	for i, session := range s.sessions {
		if padding := strings.Repeat("padding ", 1900); i < 100 {
			session.Background("SELECT pg_sleep(3600) /* " + padding + "*/")
		} else {
			session.Exec("SELECT /* " + padding + "*/")
		}
	}
	s.compare("15 KB statements, 100 busy")
}

// compare starts the tools one by one, and then has all watch the same scene at the same time.
func (s *scene) compare(name string) {
	const starts = 3
	firstFrames := map[string][]time.Duration{}
	for range starts {
		for _, t := range installed() {
			r := s.start(t)
			firstFrames[t.name] = append(firstFrames[t.name], r.firstFrame)
			r.stop(s)
		}
	}
	s.measure(name, firstFrames, s.startAll)
}

func (s *scene) startAll() (runs []*run) {
	for _, t := range installed() {
		runs = append(runs, s.start(t))
	}
	return runs
}

// measure prints a row for each of the runs that start gives, pgtempest's first.
func (s *scene) measure(name string, firstFrames map[string][]time.Duration, start func() []*run) {
	const settle = 10 * time.Second
	reaped := reapedBy(s.PID())
	runs := start()
	time.Sleep(settle)

	type usage struct {
		client, server time.Duration
		sent           int
	}
	read := func(r *run) usage {
		client, server := s.cpu(r)
		return usage{client, server, len(r.Output())}
	}
	var before, after []usage
	for _, r := range runs {
		before = append(before, read(r))
	}
	time.Sleep(*window)
	for _, r := range runs {
		after = append(after, read(r))
	}
	before[0].server, after[0].server = before[0].server-reaped, after[0].server-reaped
	for i, r := range runs {
		client := 100 * (after[i].client - before[i].client).Seconds() / window.Seconds()
		server := 100 * (after[i].server - before[i].server).Seconds() / window.Seconds()
		firstFrame := "-"
		if times := slices.Sorted(slices.Values(firstFrames[r.name])); len(times) > 0 {
			firstFrame = fmt.Sprint(times[len(times)/2].Milliseconds())
		}
		fmt.Printf("| %s | %s | %.2f + %.2f = %.2f | %.2f | %s | %.1f | %.0f |\n", name, r.name, client, server, client+server,
			(before[i].client + before[i].server).Seconds(), firstFrame, r.peakMB(),
			float64(after[i].sent-before[i].sent)/window.Seconds())
		r.stop(s)
	}
}

// BenchmarkFiveMillionFiles also times keys, since this scan lasts long enough to press many.
func BenchmarkFiveMillionFiles(b *testing.B) {
	s := newScene(b, 10)
	s.moveToRAM()
	s.fill(5_000_000)
	r := s.start(tools[0])
	r.until(s, regexp.MustCompile(`in RAM +5,000,000`))
	var answers []time.Duration
	for counted := regexp.MustCompile(`erp_app .* 166,66\d`); !counted.MatchString(r.Screen()); {
		for key, shows := range []string{`╭ Temp files`, `╭ Sessions`} {
			began := time.Now()
			r.Press(fmt.Sprint(key + 1))
			r.until(s, regexp.MustCompile(shows))
			answers = append(answers, time.Since(began))
			time.Sleep(100 * time.Millisecond)
		}
	}
	slices.Sort(answers)
	b.ReportMetric(r.peakMB(), "peak-MB")
	b.ReportMetric(float64(len(answers)), "keys")
	b.ReportMetric(answers[len(answers)/2].Seconds()*1000, "median-key-ms")
	b.ReportMetric(answers[len(answers)-1].Seconds()*1000, "slowest-key-ms")
}

// BenchmarkFullRAMDisk takes three measurements on one scene, since that takes minutes to build.
func BenchmarkFullRAMDisk(b *testing.B) {
	s := newScene(b, 1)
	s.moveToRAM()
	s.fill(fullFiles)
	b.Run("watch", func(b *testing.B) { s.b = b; s.measureWatch(b) })
	b.Run("throughput", func(b *testing.B) { s.b = b; s.measureThroughput(b) })
	b.Run("holder", func(b *testing.B) { s.b = b; s.timeNamingAHolder(b) })
}

// measureThroughput runs the storm flat out, and stops and continues the console in turns.
func (s *scene) measureThroughput(b *testing.B) {
	const rounds, turn = 10, 2 * time.Second
	r := s.start(tools[0])
	r.untilScanned(s)
	r.Press("1")
	load := s.storm(0)
	defer load.Stop()
	var rates [2][]float64
	for i := range 2 * rounds {
		watched := (i + 1) / 2 % 2 // 0 1 1 0 0 1 1 0, so that a drift favours neither
		pgtest.Must(b, r.Cmd.Process.Signal([]syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT}[watched]))
		before := load.Statements()
		time.Sleep(turn)
		rates[watched] = append(rates[watched], float64(load.Statements()-before)/turn.Seconds())
	}
	for watched, name := range []string{"alone", "watched"} {
		slices.Sort(rates[watched])
		fmt.Printf("%s: median %.0f statements/s, from %.0f to %.0f\n", name, rates[watched][rounds/2], rates[watched][0],
			rates[watched][rounds-1])
	}
}

// measureWatch sets the service, without and with overflow protection, beside a console.
func (s *scene) measureWatch(b *testing.B) {
	defer s.storm(stormPause).Stop()
	for _, name := range []string{"watch", "watch_and_grow"} {
		pgtest.Must(b, exec.Command("cp", "-a", s.StateDir, s.StateDir+"-"+name).Run())
	}
	s.measure("full, tmpfs, storm", nil, func() []*run {
		runs := []*run{s.start(tools[0])}
		for _, t := range []tool{{name: "watch"}, {name: "watch_and_grow", args: []string{"--grow-to", "14G"}}} {
			s.Admin().Exec("CREATE ROLE " + t.role() + " LOGIN SUPERUSER")
			cmd := s.Pgtempest(append([]string{"watch", "-U", t.role(), "--listen", "127.0.0.1:0"}, t.args...)...)
			cmd.Path, cmd.Args[len(cmd.Args)-1] = os.Getenv("PGTEMPEST_PROGRAM"), s.StateDir+"-"+t.name // so that each records
			runs = append(runs, &run{tool: t, Terminal: pgtest.NewTerminal(b, cmd, 160, 48)})
		}
		return runs
	})
}

// BenchmarkSoakConsole follows the console's resident size for the length of -window,
// which is also long enough to take in the rarest of its scans.
func BenchmarkSoakConsole(b *testing.B) {
	const readings = 12
	s := newScene(b, 1)
	s.moveToRAM()
	s.fill(fullFiles)
	defer s.storm(time.Second).Stop()
	var following sync.WaitGroup
	defer following.Wait()
	s.measure("full, tmpfs, light storm", nil, func() []*run {
		runs := s.startAll()
		following.Go(func() {
			for i := range readings {
				time.Sleep(*window / readings)
				fmt.Printf("after %s: %.1f MB\n", *window/readings*time.Duration(i+1), runs[0].residentMB())
			}
		})
		return runs
	})
}
