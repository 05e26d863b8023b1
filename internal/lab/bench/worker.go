package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// workerName is the worker's argv[0].
const workerName = "pgtempest-bench"

// The worker starts here, so that Launch works in every program that links it, a test included.
func init() {
	if len(os.Args) == 1 && os.Args[0] == workerName && sandbox.Isolated() {
		os.Exit(work(os.Stdin, os.Stdout))
	}
}

func work(input io.Reader, output io.Writer) (exitCode int) {
	// If the parent is killed, the worker must survive to clean up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	var j job
	if err := json.NewDecoder(input).Decode(&j); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	go func() {
		_, _ = io.Copy(io.Discard, input) // an error ends the input too
		stop()
	}()
	send := func(e event) { _ = json.NewEncoder(output).Encode(e) } // nobody may be listening any more

	report, err := j.do(ctx, send)
	if err != nil {
		_, refused := errors.AsType[*RefusedError](err)
		send(event{Failure: err.Error(), Refused: refused})
	} else {
		send(event{Report: &report})
	}
	return 0
}

func (j job) do(ctx context.Context, send func(event)) (report Report, err error) {
	if err := mountAndDropRoot(j.Server); err != nil {
		return Report{}, err
	}
	if j.Leftover != "" {
		removeLeftover(ctx, j.Leftover)
		return Report{}, nil
	}
	parent, err := chooseParentDir(j.Server)
	if err != nil {
		return Report{}, err
	}
	folder, err := sandbox.NewFolder(parent)
	if err != nil {
		return Report{}, err
	}
	defer func() { err = errors.Join(err, folder.Remove()) }()
	send(event{Folder: folder.Path, Progress: &Progress{Step: "starting a throwaway cluster"}})

	plan := newPlan(j.Options, j.Server)
	ctx, cancel := context.WithTimeout(ctx, plan.timeLimit())
	defer cancel()
	cluster, err := folder.NewCluster("pg", j.Server.BinDir)
	if err != nil {
		return Report{}, err
	}
	defer cluster.Stop(sandbox.Immediate)
	if err = cluster.Init(ctx, j.Server.initdbOptions()...); err == nil {
		err = cluster.Start(ctx, j.Server.settings()...)
	}
	if err == nil {
		r := testCluster{connString: cluster.ConnString("postgres", sandbox.Superuser), device: j.Server.Device}
		report, err = plan.run(ctx, r, func(p Progress) { send(event{Progress: &p}) })
	}
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the benchmark was stopped after %s, because the host is too slow or too busy: choose fewer workloads with --only",
			units.Duration(plan.timeLimit()))
	}
	return report, err
}

// The worker's RAM disk covers /dev/shm in its own namespace. That needs no mount
// point to be made, and takes the cluster's shared memory with it when it goes.
const (
	ramDisk     = "/dev/shm"
	ramLocation = ramDisk + "/tablespace"
)

// mountAndDropRoot does all that needs root, and then gives root up.
func mountAndDropRoot(s server) error {
	// If memory runs out after all, the kernel should take the benchmark and spare the real server.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0) // a precaution that some hosts forbid
	options := fmt.Sprintf("size=256M,nr_inodes=64k,mode=0700,uid=%d,gid=%d", s.UID, s.GID)
	if os.Geteuid() != 0 {
		options, _, _ = strings.Cut(options, ",uid=") // the server's group may not be mapped in a user namespace
	}
	err := unix.Mount("tmpfs", ramDisk, "tmpfs", unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC|unix.MS_NOATIME, options)
	if err != nil {
		return refuse("the benchmark cannot mount its own RAM disk (%v): run it as root on the host", err)
	}
	if os.Geteuid() == 0 {
		err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(s.GID), syscall.Setuid(s.UID))
		if err != nil {
			return fmt.Errorf("become the server's account: %w", err)
		}
	}
	if err := unix.Access(filepath.Join(s.BinDir, "initdb"), unix.X_OK); err != nil {
		return refuse("initdb cannot be run from %s (%v): install it beside the server's program", s.BinDir, err)
	}
	return os.Mkdir(ramLocation, 0o700)
}

// chooseParentDir chooses where the throwaway cluster lives: on the file system of
// the data directory, but never inside it, where a backup would pick it up.
func chooseParentDir(s server) (string, error) {
	const longestPath = 60 // a socket's whole path has 107 bytes
	candidates := []string{sandbox.DefaultParent}
	for dir := s.DataDir; dir != "/"; {
		dir = filepath.Dir(dir)
		candidates = append(candidates, dir)
	}
	for _, dir := range candidates {
		device, err := deviceOf(dir)
		fitsSocket := len(dir) <= longestPath && !strings.Contains(dir, ",")
		if err != nil || device != s.Device || !fitsSocket || unix.Access(dir, unix.W_OK|unix.X_OK) != nil {
			continue
		}
		sandbox.Sweep(dir)
		var disk unix.Statfs_t
		if err := unix.Statfs(dir, &disk); err != nil {
			return "", err
		}
		if free := int64(disk.Bavail) * disk.Bsize; free < neededDisk {
			return "", refuse("only %s is free in %s, and the benchmark needs %s to leave the server a margin: free some space",
				units.Bytes(free), dir, units.Bytes(neededDisk))
		}
		return dir, nil
	}
	return "", refuse("the benchmark needs a directory on the same file system as %s, and outside it, "+
		"that the server's account can write to: neither %s nor any directory above the data directory is one",
		s.DataDir, sandbox.DefaultParent)
}

// removeLeftover removes a dead worker's folder, which stays locked until its server has noticed the death.
func removeLeftover(ctx context.Context, folder string) {
	for deadline := time.Now().Add(30 * time.Second); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		sandbox.Sweep(filepath.Dir(folder))
		if _, err := os.Lstat(folder); err != nil {
			return
		}
	}
}
