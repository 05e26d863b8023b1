package mounter_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/setup/mounter"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

// down is a server of which nothing runs.
var down mounter.Server

func newDisk(t *testing.T) (mounter.Disk, state.Dir) {
	home := pgtest.Folder(t).Path
	record := state.Setup{
		Location: home + "/temp", DataDir: home + "/data", ServerUID: os.Getuid(),
		Databases: []state.Database{{Name: "erp", MountPath: home + "/temp/PG_15_1/16384", Size: 1 << 20, Inodes: 99}},
	}
	return mounter.Disks(record, nil)[0], state.Dir(home)
}

func write(t *testing.T, path, content string) {
	pgtest.Must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
}

func want(t *testing.T, d mounter.Disk, err, wantErr error, wantMounted bool) {
	t.Helper()
	mounted, _ := d.Mounted()
	if !errors.Is(err, wantErr) || mounted != wantMounted {
		t.Fatalf("got %v and mounted: %t, want %v and %t", err, mounted, wantErr, wantMounted)
	}
}

func TestMountingTwiceMakesOneMountWithTheRecordedLimits(t *testing.T) {
	d, dir := newDisk(t)
	for range 2 {
		want(t, d, d.Mount(t.Context(), dir, down), nil, true)
	}
	found, err := safedir.StatTmpfs(d.Path)
	if err != nil || found.Limits != (safedir.Limits{Size: 1 << 20, Inodes: 99}) || !found.HasFlags {
		t.Errorf("got %+v, %v", found, err)
	}
	want(t, d, mounter.Detach(d.Path), nil, false)
}

func TestNoFileInUseIsCovered(t *testing.T) {
	d, dir := newDisk(t)
	write(t, d.Path+"/t3_16500", "rows")
	want(t, d, d.Mount(t.Context(), dir, mounter.Server{PID: os.Getpid()}), mounter.ErrInUse, false)
	want(t, d, d.MountOnEmpty(t.Context(), dir, down), mounter.ErrInUse, false)
	write(t, d.Path+"/16501", "")
	want(t, d, d.Mount(t.Context(), dir, down), mounter.ErrPermanent, false)
	pgtest.Must(t, os.Remove(d.Path+"/16501"))
	want(t, d, d.Mount(t.Context(), dir, down), nil, true)
}

func TestUnmountLosesNoPermanentFile(t *testing.T) {
	d, dir := newDisk(t)
	want(t, d, d.Mount(t.Context(), dir, down), nil, true)
	write(t, d.Path+"/16501", "rows")
	want(t, d, d.Unmount(t.Context()), mounter.ErrPermanent, true)
	write(t, d.Path+"/16501", "")
	inside, err := os.Open(d.Path)
	pgtest.Must(t, err)
	want(t, d, d.Unmount(t.Context()), mounter.ErrBusy, true)
	inside.Close()
	want(t, d, d.Unmount(t.Context()), nil, false)
	_, err = os.Stat(d.Path + "/16501")
	pgtest.Must(t, err)
}

func TestSweepLeavesOnlyPermanentFiles(t *testing.T) {
	d, _ := newDisk(t)
	version := filepath.Dir(d.Path)
	for _, file := range []string{"16384/t3_1", "5/t4_2_fsm", "pgsql_tmp/pgsql_tmp9.0.fileset/0.0", "7/t4_3", "7/16501"} {
		write(t, filepath.Join(version, file), "rows")
	}
	pgtest.Must(t, mounter.Sweep(t.Context(), version))
	dirs, _ := filepath.Glob(version + "/*")
	files, _ := filepath.Glob(version + "/*/*")
	if len(dirs) != 1 || len(files) != 1 || files[0] != version+"/7/16501" {
		t.Errorf("%v and %v are left", dirs, files)
	}
}
