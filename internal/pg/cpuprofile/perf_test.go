//go:build profile

package cpuprofile_test

import (
	"debug/elf"
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/lab/storm"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	result := pgtest.Finish(t, exec.Command(program, args...))
	if result.Code != 0 {
		t.Fatalf("%s: %s", program, result.Stderr)
	}
	return result.Stdout
}

// moveTo puts the data directory, with its WAL, on a new file system.
func moveTo(t testing.TB, c *pgtest.Cluster, fileSystem string) {
	disk := c.Folder.Path + "/disk"
	pgtest.Must(t, os.Mkdir(disk, 0o755))
	run(t, "truncate", "-s", "4G", disk+".img")
	run(t, "mkfs."+fileSystem, "-q", disk+".img")
	output, err := exec.Command("mount", "-n", "-o", "loop", disk+".img", disk).CombinedOutput()
	if err != nil {
		t.Fatalf("this kernel cannot mount %s: %s", fileSystem, output)
	}
	c.Stop(sandbox.Fast)
	run(t, "cp", "-a", c.DataDir(), disk+"/data")
	pgtest.Must(t, unix.Mount(disk+"/data", c.DataDir(), "", unix.MS_BIND, ""))
	c.Up()
}

func isStripped(t *testing.T, binDir string) bool {
	file, err := elf.Open(binDir + "/postgres")
	pgtest.Must(t, err)
	defer func() { pgtest.Must(t, file.Close()) }()
	return file.Section(".symtab") == nil
}

// Both tools sample the same seconds. Perf follows the server's processes by itself, and unwinds and names the stacks by itself.
func TestTheSharesAgreeWithPerf(t *testing.T) {
	pgtest.NeedRoot(t)
	for _, stripped := range []bool{true, false} {
		for _, fileSystem := range []string{"ext4", "xfs"} {
			t.Run(fmt.Sprintf("%s,stripped=%t", fileSystem, stripped), func(t *testing.T) {
				binDir := pgtest.BinDir(t)
				if !stripped {
					binDir = pgtest.BinDirOf(t, 18)
				}
				pgtest.Need(t, isStripped(t, binDir) == stripped, "Debian's server, and PostgreSQL 18 of conda-forge")
				c := pgtest.StartFresh(t, binDir, "temp_buffers = 256MB", "autovacuum = off")
				moveTo(t, c, fileSystem)
				load(t, c, slices.Repeat([]storm.Client{{Habit: storm.Pooled(3, 100)}, {Habit: storm.CreateAndDrop}}, 2)...)
				compareWithPerf(t, c)
			})
		}
	}
}

func compareWithPerf(t *testing.T, c *pgtest.Cluster) {
	family, err := postmaster.FamilyOf(c.PID())
	pgtest.Must(t, err)
	pids := []string{fmt.Sprint(c.PID())}
	for _, pid := range family.Children {
		pids = append(pids, fmt.Sprint(pid))
	}
	data := c.Folder.Path + "/perf.data"
	record := exec.Command("perf", "record", "-q", "-N", "-B", "-e", "cpu-clock", "-F", "397", "-m", "16M", "--call-graph", "dwarf,32000",
		"-p", strings.Join(pids, ","), "-o", data, "--", "sleep", "10")
	pgtest.Must(t, record.Start())
	p, err := cpuprofile.Take(t.Context(), pgtest.Parse(t, c.AdminString()), 10*time.Second)
	pgtest.Must(t, record.Wait())
	pgtest.Must(t, err)

	stacks := strings.Split(strings.TrimSpace(run(t, "perf", "script", "-i", data, "--no-inline", "-F", "ip,sym")), "\n\n")
	var theirs cpuprofile.Shares
	// This figure does not use the classifier at all.
	driver, wal, inDriver := regexp.MustCompile(` _*(ext4|jbd2|xfs|xlog)_`), regexp.MustCompile(` XLog`), 0.0
	for _, stack := range stacks {
		var kernel, user []string
		for line := range strings.Lines(stack) {
			frame := strings.Fields(line)
			if len(frame) > 1 && len(frame[0]) == 16 && strings.HasPrefix(frame[0], "ffff") {
				kernel = append(kernel, frame[1])
			} else if len(frame) > 1 {
				user = append(user, frame[1])
			}
		}
		theirs[cpuprofile.CauseOf(kernel, user)] += 1 / float64(len(stacks))
		if driver.MatchString(stack) && !wal.MatchString(stack) {
			inDriver += 1 / float64(len(stacks))
		}
	}
	unknown := shareOf(p.Statements, "unknown")
	t.Logf("%d samples (%d lost, %.1f%% of unknown kind), and perf has %d", p.Samples, p.Lost, 100*unknown, len(stacks))
	compare := func(name string, ours, theirs float64) {
		t.Logf("%-20s %5.1f%%, perf %5.1f%%", name, 100*ours, 100*theirs)
		if math.Abs(ours-theirs) > 0.03 {
			t.Errorf("%s differs by more than three points", name)
		}
	}
	for cause, share := range p.Shares {
		compare(cpuprofile.Cause(cause).String(), share, theirs[cause])
	}
	compare("the driver, by grep", p.Shares[cpuprofile.FileSystem], inDriver)
	if inDriver < 0.05 {
		t.Error("the load does too little file work for a comparison")
	}
}

// BenchmarkCostToTheLoad compares a load that fills every core with and without the command, start-up included.
func BenchmarkCostToTheLoad(b *testing.B) {
	c := pgtest.Start(b)
	running := load(b, c, slices.Repeat([]storm.Client{{Habit: storm.OnCommitDelete}}, 4)...)
	var ownCPU time.Duration
	rate := func(profiled bool) float64 {
		cmd := c.Pgtempest("profile")
		began, before := time.Now(), running.Statements()
		if !profiled {
			time.Sleep(cpuprofile.DefaultLength)
		} else if result := pgtest.Finish(b, cmd); !strings.Contains(result.Stdout, "Hottest") {
			b.Fatalf("%+v", result)
		} else {
			ownCPU += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
		}
		return float64(running.Statements()-before) / time.Since(began).Seconds()
	}
	const pairs = 14
	var sum, squares float64
	for pair := range pairs {
		first := pair%2 == 0 // the order alternates, so that a drift cancels out
		rates := map[bool]float64{first: rate(first)}
		rates[!first] = rate(!first)
		loss := 100 * (1 - rates[true]/rates[false])
		sum, squares = sum+loss, squares+loss*loss
	}
	b.ReportMetric(sum/pairs, "%-lost")
	b.ReportMetric(math.Sqrt((squares-sum*sum/pairs)/(pairs-1)/pairs), "%-standard-error")
	b.ReportMetric(float64(ownCPU.Milliseconds())/pairs, "own-cpu-ms")
}

// BenchmarkAThousandBackends reports the samples for each second of CPU in /proc. With no backend missed, that is the timers' rate.
func BenchmarkAThousandBackends(b *testing.B) {
	const backends = 1000
	c := pgtest.Start(b, "max_connections = 1500", "shared_buffers = 128MB")
	work := habit("INSERT INTO t VALUES (1)", "CREATE TEMP TABLE t (id int)")
	client := []storm.Client{{Habit: work, Pause: time.Second, Lifetime: 15 * time.Second}}
	running := storm.Start(b.Context(), c.AppString(), slices.Repeat(client, backends)...)
	defer running.Stop()
	pgtest.Until(b, "they come and go", func() bool { return running.Statements() > 15*backends })
	before, err := postmaster.FamilyOf(c.PID())
	pgtest.Must(b, err)
	p, err := cpuprofile.Take(b.Context(), pgtest.Parse(b, c.AdminString()), 10*time.Second)
	pgtest.Must(b, err)
	after, err := postmaster.FamilyOf(c.PID())
	pgtest.Must(b, err)
	if p.WhyUnknown != "" {
		b.Fatal(p.WhyUnknown)
	}
	b.ReportMetric(float64(len(after.Children)), "backends")
	started := slices.DeleteFunc(after.Children, func(pid int) bool { return slices.Contains(before.Children, pid) })
	b.ReportMetric(float64(len(started)), "new-backends")
	b.ReportMetric(p.UserCores+p.KernelCores, "cores")
	b.ReportMetric(float64(p.Samples)/(p.UserCores+p.KernelCores)/p.Length.Seconds(), "samples/cpu-s")
	b.ReportMetric(float64(p.Lost), "lost")
	b.ReportMetric(100*shareOf(p.Statements, "unknown"), "%-unknown-kind")
}
