package autogrow

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/setup/protection"
	"github.com/pgtempest/pgtempest/internal/setup/state"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/internal/watch/job"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(pgtest.Main(m))
}

const mib = units.MiB

// A rig is a real tmpfs that is recorded as set up.
type rig struct {
	t        testing.TB
	path     string
	stateDir state.Dir
	setup    state.Setup
	config   *connect.Config
	total    int64 // memory
	spare    atomic.Int64

	mu    sync.Mutex
	lines []string
}

func newRig(t testing.TB, size int64) *rig {
	folder := pgtest.Folder(t).Path
	r := &rig{t: t, path: folder + "/disk", stateDir: state.Dir(folder + "/state")}
	mountTmpfs(t, r.path, safedir.Limits{Size: size, Inodes: size / 2048}.String())
	r.record(folder+"/data", size)
	return r
}

// clusterRig is a rig that a real server keeps its temp tables on.
func clusterRig(t testing.TB, size int64) (*rig, *pgtest.Cluster) {
	c := pgtest.Start(t, "temp_buffers = 1MB")
	r := &rig{t: t, path: c.MountByHand("temp_ram", fmt.Sprint(size)), stateDir: state.Dir(c.StateDir)}
	r.config = new(pgtest.Parse(t, c.AdminString()))
	r.record(c.DataDir(), size)
	pgtest.Must(t, safedir.Remount(r.path, safedir.Limits{Size: size, Inodes: size / 2048}))
	return r, c
}

func mountTmpfs(t testing.TB, path, options string) {
	pgtest.Must(t, os.MkdirAll(path, 0o755))
	pgtest.Must(t, unix.Mount("tmpfs", path, "tmpfs", 0, options+",mode=0700"))
}

func (r *rig) record(dataDir string, size int64) {
	r.spare.Store(units.TiB)
	r.total = 40 * mib
	database := state.Database{Name: "erp", MountPath: r.path, Size: size, Inodes: size / 2048}
	r.setup = state.Setup{Name: "temp_ram", Location: r.path, DataDir: dataDir, Databases: []state.Database{database}}
	pgtest.Must(r.t, r.stateDir.Save(r.setup))
}

// grower returns one that reports to the rig, with the memory that the rig pretends to have. A ceiling of zero is none.
func (r *rig) grower(ceiling int64) *Grower {
	reporter := job.NewReporter(r.stateDir, func(line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines = append(r.lines, line)
	})
	r.t.Cleanup(reporter.Close)
	env := job.Env{Reporter: reporter, StateDir: r.stateDir}
	env.Serves, env.Server = func(state.Setup) bool { return true }, func() *connect.Config { return r.config }
	g := New(env, "")
	if ceiling > 0 {
		g.growTo = Ceiling(fmt.Sprint(ceiling, "B"))
	}
	g.detourDelay = 200 * time.Millisecond
	g.readMemory = func(postmaster.Process) (memory.Reading, error) {
		return memory.Reading{Total: r.total, Available: r.spare.Load() + r.total/10}, nil
	}
	return g
}

func (r *rig) start(g *Grower) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { g.Run(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) protect(g *Grower) (stop func()) {
	stop = r.start(g)
	pgtest.Until(r.t, "the disk is protected", func() bool { return protects(g) })
	return stop
}

func protects(g *Grower) bool {
	var reading metrics.Reading
	g.Note(&reading)
	return len(reading.Growths) > 0
}

func (r *rig) protections() []protection.Protection {
	protections, err := protection.List(r.stateDir)
	pgtest.Must(r.t, err)
	return protections
}

func (r *rig) log() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.lines, "\n")
}

func (r *rig) logs(text string) {
	r.t.Helper()
	pgtest.Eventually(r.t, func() error {
		if !strings.Contains(r.log(), text) {
			return fmt.Errorf("no %q in\n%s", text, r.log())
		}
		return nil
	})
}

func (r *rig) limits() safedir.Limits {
	disk, _ := safedir.StatTmpfs(r.path)
	return disk.Limits
}

func (r *rig) hold(bytes int64) {
	r.t.Helper()
	file, err := os.OpenFile(r.path+"/t1_1", os.O_WRONLY|os.O_CREATE, 0o600)
	pgtest.Must(r.t, err)
	defer file.Close()
	pgtest.Must(r.t, errors.Join(file.Truncate(bytes), unix.Fallocate(int(file.Fd()), 0, 0, bytes)))
}

// A steppedGrower is a grower that the test drives, on a clock of its own.
type steppedGrower struct {
	*Grower
	finder *finder
	now    time.Time
}

func (r *rig) steppedGrower(ceiling int64) *steppedGrower {
	g := r.grower(ceiling)
	c := &steppedGrower{g, newFinder(g), time.Now()}
	r.t.Cleanup(c.finder.close)
	c.pass(time.Second)
	return c
}

func (c *steppedGrower) pass(d time.Duration) {
	c.finder.refresh(context.Background())
	for end := c.now.Add(d); c.now.Before(end); {
		c.now = c.now.Add(c.measureAll(c.now))
	}
}

func (r *rig) wantMiB(when string, want int64) {
	r.t.Helper()
	if got := r.limits().Size / mib; got != want {
		r.t.Fatalf("%s the size is %d MiB, want %d\n%s", when, got, want, r.log())
	}
}

// load inserts until the table has the given size, no faster than rate bytes a second, and returns the first failure.
func load(session *pgtest.Session, size int64, rate float64) (achieved float64, err error) {
	const chunk = 4 * mib
	session.Exec("CREATE TEMP TABLE load (filler text)")
	began, written := time.Now(), int64(0)
	for ; written < size && err == nil; written += chunk {
		due := time.Now().Add(time.Duration(float64(chunk) / rate * float64(time.Second)))
		err = session.Try(fmt.Sprintf("INSERT INTO load SELECT repeat('x', 1950) FROM generate_series(1, %d)", chunk/2048))
		time.Sleep(time.Until(due))
	}
	return float64(written) / time.Since(began).Seconds(), err
}

func TestFourTimesTheSizeFailsUnprotectedAndNotProtected(t *testing.T) {
	r, c := clusterRig(t, 64*mib)
	session := c.Admin()
	_, err := load(session, 256*mib, 100e6)
	if err == nil || !strings.Contains(err.Error(), "No space left on device") {
		t.Fatalf("without protection: %v", err)
	}
	session.Exec("DROP TABLE load")

	r.protect(r.grower(512 * mib))
	rate, err := load(session, 256*mib, 100e6)
	t.Logf("at %.0f MB/s:\n%s", rate/1e6, r.log())
	disk, _ := safedir.StatTmpfs(r.path)
	if err != nil || disk.Used.Size < 256*mib || disk.Size > 512*mib {
		t.Errorf("with protection: %v, and the disk is %+v", err, disk)
	}
}

func TestItGoesBackWithoutFlapping(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	c := r.steppedGrower(32 * mib)
	r.hold(3 * mib)
	c.pass(time.Minute)
	r.wantMiB("under a small load", 16)

	for _, delay := range []time.Duration{30 * time.Second, time.Minute, 2 * time.Minute} {
		r.hold(14 * mib)
		c.pass(time.Second)
		r.wantMiB("under pressure", 32)
		r.hold(10 * mib)
		c.pass(10 * time.Minute)
		r.wantMiB("while the set size would be tight", 32)
		r.hold(mib)
		c.pass(delay - time.Second)
		r.wantMiB("just before the delay is over", 32)
		c.pass(2 * time.Second)
		r.wantMiB("after the delay", 16)
	}
	r.logs("Took the RAM disk of erp back to its set size of 16 MiB")
}

func TestInodesGrowToo(t *testing.T) {
	t.Parallel()
	r := newRig(t, mib)
	c := r.steppedGrower(4 * mib)
	for i := range 2000 {
		pgtest.Must(t, os.WriteFile(fmt.Sprintf("%s/t1_%d", r.path, i), nil, 0o600))
		c.now = c.now.Add(c.measureAll(c.now) / 10)
	}
	if got := r.limits(); got != (safedir.Limits{Size: mib, Inodes: 2048}) {
		t.Errorf("the limits are %v", got)
	}
	r.logs("inodes: it held")
}

func TestMemoryBoundsGrowthAndTakesItBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	c := r.steppedGrower(units.GiB)
	r.spare.Store(0)
	r.hold(14 * mib)
	c.pass(time.Minute)
	r.wantMiB("with no memory to spare", 16)
	r.logs("cannot grow: memory is short")

	r.spare.Store(14 * mib)
	c.pass(time.Minute)
	r.wantMiB("with 14 MiB to spare", 28)
	r.spare.Store(12 * mib)
	c.pass(time.Minute)
	r.wantMiB("when memory wavers", 28)
	r.spare.Store(3 * mib)
	c.pass(time.Minute)
	r.wantMiB("when memory has gone", 19)
	r.logs("since memory ran short")
	if n := strings.Count(r.log(), "cannot grow"); n != 1 {
		t.Errorf("it complained %d times", n)
	}
}

func TestDisksShareTheSpareMemory(t *testing.T) {
	t.Parallel()
	r, other := newRig(t, 16*mib), newRig(t, 16*mib)
	pgtest.Must(t, r.stateDir.Save(other.setup))
	c := r.steppedGrower(units.GiB)
	r.spare.Store(20 * mib)
	r.hold(15 * mib)
	other.hold(15 * mib)
	c.pass(time.Minute)
	granted := r.limits().Size + other.limits().Size - 32*mib
	if granted < 10*mib || granted > 20*mib {
		t.Errorf("%d MiB were granted\n%s", granted/mib, r.log())
	}
}

func TestTheReserveIsKeptBack(t *testing.T) {
	for reading, want := range map[memory.Reading]int64{
		{Total: 1000 * mib, Available: 300 * mib}:            200 * mib,
		{Total: 1000 * mib, Available: 50 * mib}:             0,
		{Total: 512 * units.GiB, Available: 100 * units.GiB}: 96 * units.GiB,
	} {
		if got, _ := protection.SpareMemory(reading.Total, reading.Available); got != want {
			t.Errorf("%+v leaves %d, want %d", reading, got, want)
		}
	}
}

func TestANewGrowerRepairsWhatAKilledOneLeft(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	pgtest.Must(t, safedir.Remount(r.path, safedir.Limits{Size: 128 * mib, Inodes: 1e5}))
	r.hold(100 * mib)
	c := r.steppedGrower(32 * mib)
	c.pass(time.Minute)
	r.wantMiB("beneath its load, though the ceiling is now lower,", 128)
	r.hold(mib)
	c.pass(time.Minute)
	if got := r.limits(); got != (safedir.Limits{Size: 16 * mib, Inodes: 8192}) {
		t.Errorf("the limits are %v", got)
	}
}

func TestItFollowsSetup(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	c := r.steppedGrower(units.GiB)
	r.setup.Unfinished = &state.Run{Command: "setup", Step: "remount"}
	pgtest.Must(t, r.stateDir.Save(r.setup))
	pgtest.Must(t, safedir.Remount(r.path, safedir.Limits{Size: 48 * mib, Inodes: 48 * 512}))
	c.pass(time.Minute)
	r.wantMiB("while setup is under way", 48)
	r.record(r.setup.DataDir, 48*mib)
	c.pass(time.Minute)
	r.wantMiB("after setup", 48)
	if strings.Contains(r.log(), "Took") {
		t.Error(r.log())
	}
}

func TestItRemountsNothingButTheRecordedTmpfs(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	mount := r.path
	r.hold(15 * mib)
	// An unmounted directory lies on its parent's tmpfs, and the server's account can plant a symlink.
	open := filepath.Dir(mount) + "/open"
	pgtest.Must(t, errors.Join(os.Mkdir(mount+"/unmounted", 0o700), os.Mkdir(open, 0o700)))
	pgtest.Must(t, errors.Join(os.Chmod(open, 0o777), os.Symlink(mount, open+"/link")))
	pgtest.Must(t, r.stateDir.Forget(r.setup))
	for _, r.path = range []string{mount + "/unmounted", open + "/link"} {
		r.record("/nowhere", 16*mib)
	}
	r.path = mount
	r.steppedGrower(units.GiB).pass(5 * time.Second)
	r.wantMiB("of the other tmpfs", 16)
	r.logs("it is a symlink that another account controls")
}

func TestAFullStateDirectoryAndAStalledLogDelayNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	mountTmpfs(t, string(r.stateDir), "size=4k,nr_inodes=2")
	r.record("/nowhere", 16*mib)
	r.mu.Lock() // the log waits for it
	r.protect(r.grower(64 * mib))
	r.hold(15 * mib)
	pgtest.Until(t, "it has grown", func() bool { return r.limits().Size >= 32*mib })
	r.mu.Unlock()
	r.logs("could not be journaled")
}

func TestOneGrowerAtATimeAndOthersSeeItsCeiling(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	stopFirst := r.protect(r.grower(32 * mib))
	second := r.grower(64 * mib)
	stopSecond := r.start(second)
	r.logs("to another pgtempest watch")
	seen := r.protections()
	if len(seen) != 1 || seen[0].Ceiling.Size != 32*mib || protects(second) {
		t.Errorf("with the first grower: %+v", seen)
	}
	stopFirst()
	pgtest.Until(t, "the second takes over", func() bool { return protects(second) })
	seen = r.protections()
	if len(seen) != 1 || seen[0].Ceiling != (safedir.Limits{Size: 64 * mib, Inodes: 32768}) {
		t.Errorf("with the second grower: %+v", seen)
	}
	stopSecond()
	pgtest.Until(t, "the lock is released", func() bool { return len(r.protections()) == 0 })
}

func TestAnotherServersDiskIsLeftAlone(t *testing.T) {
	t.Parallel()
	r, other := newRig(t, 16*mib), newRig(t, 16*mib)
	pgtest.Must(t, r.stateDir.Save(other.setup))
	c := r.steppedGrower(32 * mib)
	c.Serves = func(setup state.Setup) bool { return setup.DataDir == r.setup.DataDir }
	r.hold(15 * mib)
	other.hold(15 * mib)
	c.pass(time.Second)
	r.wantMiB("of the server's disk", 32)
	other.wantMiB("of the other server's disk", 16)
}

func TestAGivenSizeIsALimitAndDefaultSizesShareHalfTheMemory(t *testing.T) {
	t.Parallel()
	given, first, second := newRig(t, 16*mib), newRig(t, 16*mib), newRig(t, 16*mib)
	for _, r := range []*rig{first, second} {
		r.setup.Databases[0].MayGrow = true
		pgtest.Must(t, given.stateDir.Save(r.setup))
	}
	given.total = 200 * mib
	c := given.steppedGrower(0)
	given.hold(15 * mib)
	for _, r := range []*rig{first, second} {
		for range 5 {
			r.hold(r.limits().Size - mib)
			c.pass(time.Second)
		}
	}
	given.wantMiB("that was given", 16)
	given.logs("cannot grow: its set size is its limit")
	first.wantMiB("of the first to fill", 100-15)
	second.wantMiB("of the second", 16)
	given.logs("until all RAM disks together take 100 MiB")

	first.hold(mib)
	c.pass(time.Minute)
	if size := second.limits().Size; size <= 16*mib {
		t.Errorf("the second has %d MiB after the first was emptied", size/mib)
	}
}

func TestServersShareTheCeilingUnlessACgroupSetsIt(t *testing.T) {
	t.Parallel()
	for limit, want := range map[memory.Limit]int64{memory.Host: 100 - 60, memory.Cgroup: 100} {
		r, other := newRig(t, 16*mib), newRig(t, 64*mib)
		r.setup.Databases[0].MayGrow = true
		pgtest.Must(t, errors.Join(r.stateDir.Save(r.setup), r.stateDir.Save(other.setup)))
		other.hold(60 * mib)
		c := r.steppedGrower(0)
		c.Serves = func(setup state.Setup) bool { return setup.DataDir == r.setup.DataDir }
		c.readMemory = func(postmaster.Process) (memory.Reading, error) {
			return memory.Reading{Total: 200 * mib, Available: 200 * mib, TotalLimit: limit, AvailableLimit: limit}, nil
		}
		clear(c.finder.servers) // they know the rig's memory
		for range 5 {
			r.hold(r.limits().Size - mib)
			c.pass(time.Second)
		}
		r.wantMiB("with the limit "+limit.Where(), want)
	}
}

func TestOnlyAQuietDiskWithMuchRoomIsMeasuredLessOften(t *testing.T) {
	t.Parallel()
	r := newRig(t, units.GiB)
	c := r.steppedGrower(0)
	quiet := c.measureAll(c.now)
	r.hold(mib)
	busy, small := c.measureAll(c.now.Add(quiet)), newRig(t, 128*mib).steppedGrower(0)
	if quiet != quietPause || busy != longestPause || small.measureAll(small.now) >= longestPause {
		t.Errorf("the pauses are %v while quiet, %v while busy and %v for a small disk", quiet, busy, small.measureAll(small.now))
	}
}

func TestNoSizeIsALimitDuringRecovery(t *testing.T) {
	t.Parallel()
	r, c := clusterRig(t, 16*mib)
	c.Stop(sandbox.Fast)
	c.Run("/usr/bin/touch", c.DataDir()+"/standby.signal")
	c.Up()
	r.protect(r.grower(0))
	r.hold(15 * mib)
	r.logs("No ceiling holds during recovery")
}

func TestASuspendedGrowerIsNoProtectionAndAnotherTakesOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	first := r.steppedGrower(32 * mib)
	if len(r.protections()) != 1 {
		t.Fatal("the disk is not protected")
	}
	pgtest.Until(t, "the protection runs out", func() bool { return len(r.protections()) == 0 })
	r.protect(r.grower(64 * mib))
	first.pass(time.Second)
	if protects(first.Grower) {
		t.Error("the first goes on when it wakes")
	}
}

func TestAPercentageFollowsAServerThatStartsLater(t *testing.T) {
	t.Parallel()
	r, c := clusterRig(t, 16*mib)
	c.Stop(sandbox.Fast)
	g := r.grower(0)
	g.growTo, g.readMemory = "25%", func(server postmaster.Process) (memory.Reading, error) {
		if server.PID != 0 {
			return memory.Reading{Total: 256 * mib, Available: 200 * mib}, nil
		}
		return memory.Reading{Total: 4 * units.GiB, Available: units.GiB}, nil
	}
	r.protect(g)
	r.logs("it may grow from 16 MiB to 1 GiB")
	c.Up()
	r.logs("it may grow from 16 MiB to 64 MiB")
	seen := r.protections()
	if len(seen) != 1 || seen[0].Ceiling.Size != 64*mib {
		t.Errorf("other processes see %+v", seen)
	}
}

func TestTheJournaledLineDoesTheSameRemount(t *testing.T) {
	t.Parallel()
	r := newRig(t, 16*mib)
	pgtest.Must(t, r.stateDir.Forget(r.setup))
	r.path += " it's"
	pgtest.Must(t, os.Mkdir(r.path, 0o700))
	if unix.Mount("tmpfs", r.path, "tmpfs", 0, "size=16M,nr_inodes=8192,noswap") != nil { // it needs root and Linux 6.4
		mountTmpfs(t, r.path, "size=16M,nr_inodes=8192")
	}
	r.record("/nowhere", 16*mib)
	r.hold(14 * mib)
	r.steppedGrower(32 * mib)
	var events []state.Event
	pgtest.Until(t, "it is journaled", func() bool { events, _ = r.stateDir.Tail(1); return len(events) > 0 })
	pgtest.Must(t, safedir.Remount(r.path, safedir.Limits{Size: 16 * mib, Inodes: 8192}))
	line := events[0].Commands[0]
	output, err := exec.Command("sh", "-c", line).CombinedOutput()
	if err != nil || strings.Contains(line, "noswap") != safedir.NoSwap(r.path) {
		t.Fatalf("%s: %v %s", line, err, output)
	}
	r.wantMiB("after the journaled line", 32)
}
