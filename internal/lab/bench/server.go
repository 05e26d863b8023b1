package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// A server is what the throwaway cluster takes from the real one.
type server struct {
	VersionNum      int
	UID, GID        int
	BinDir, DataDir string
	Device          uint64 // of DataDir
	FileSystem      string
	WALElsewhere    bool
	Checksums       bool
	TempBuffers     int64 // bytes
	Settings        []Setting
}

// A Setting is one that was copied from the server, as pg_settings has it.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// copiedSettings decide what temp-table work and its commits cost. Those that a version lacks are left out.
var copiedSettings = []string{
	"fsync", "synchronous_commit", "wal_sync_method", "wal_level", "wal_compression", "full_page_writes", "wal_log_hints",
	"wal_init_zero", "wal_recycle", "wal_writer_delay", "wal_writer_flush_after", "commit_delay", "commit_siblings",
	"backend_flush_after", "io_method", "file_extend_method", "default_statistics_target", "track_io_timing",
}

// These must be free. A run uses at most half, which leaves the real server a margin.
const neededMemory, neededDisk = 2 * units.GiB, 2 * units.GiB

// inspectServer reads the real server, and refuses a host on which a run would mislead or do harm.
func inspectServer(ctx context.Context, config connect.Config) (server, error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := config.DialUnlocked(ctx, connect.Purpose{Name: "bench", LockTimeout: 5 * time.Second})
	if err != nil {
		return server{}, err
	}
	defer conn.Close()
	row, err := connect.Row[struct {
		Backend     int
		Started     time.Time
		Checksums   bool
		TempBuffers int64
	}](ctx, conn, `select pg_backend_pid(), pg_postmaster_start_time(), current_setting('data_checksums')::bool,
		pg_size_bytes(current_setting('temp_buffers'))`)
	if err != nil {
		return server{}, err
	}
	s := server{VersionNum: conn.VersionNum, Checksums: row.Checksums, TempBuffers: row.TempBuffers}
	const settingsSQL = `select name, setting from pg_settings where name = any($1) order by name`
	s.Settings, err = connect.Rows[Setting](ctx, conn, settingsSQL, copiedSettings)
	if err != nil {
		return server{}, err
	}

	process, err := postmaster.OfBackend(row.Backend, row.Started)
	if err == nil {
		err = s.locate(process)
	}
	switch {
	case errors.Is(err, fs.ErrPermission):
		return server{}, refuse("this account may not look at the server's files: run the benchmark as root or as the server's account")
	case errors.Is(err, postmaster.ErrElsewhere):
		return server{}, refuse("%v, and the benchmark measures the server's own disk: run it there", err)
	case err != nil:
		return server{}, err
	}
	return s, checkMemory(ctx)
}

func (s *server) locate(process postmaster.Process) error {
	program, err := os.Readlink(process.Proc("exe"))
	if err != nil {
		return err
	}
	s.UID, s.GID, s.BinDir, s.DataDir = process.UID, process.GID, filepath.Dir(program), process.DataDir
	// If the server is in a container, the same paths may be other files on the host.
	if s.UID == 0 || !postmaster.SameFile(s.BinDir, process.Path(s.BinDir)) || !postmaster.SameFile(s.DataDir, process.Proc("cwd")) {
		return postmaster.ErrElsewhere
	}
	if s.Device, err = deviceOf(process.Proc("cwd")); err != nil {
		return err
	}
	walDevice, err := deviceOf(process.Proc("cwd/pg_wal"))
	s.WALElsewhere = err == nil && walDevice != s.Device

	table, err := process.Mounts()
	s.FileSystem = table.Holding(s.DataDir).FSType
	if s.FileSystem == "tmpfs" || s.FileSystem == "ramfs" {
		return refuse("the data directory is in RAM already (%s), so there is no disk to compare with", s.FileSystem)
	}
	return err
}

func checkMemory(ctx context.Context) error {
	// The worker runs in this process's cgroup, not the server's.
	reading, err := memory.Of(ctx, postmaster.Process{PID: os.Getpid()})
	if err != nil {
		return err
	}
	available := reading.Available
	if available < neededMemory {
		return refuse("only %s of memory is available, and the benchmark needs %s to leave the server a margin: run it when more is free",
			units.Bytes(available), units.Bytes(neededMemory))
	}
	return nil
}

// maxTempBuffers limits the memory that a session allocates for buffer headers, even if it fills no page.
const maxTempBuffers = units.GiB

// settings are the throwaway server's, as name=value.
func (s server) settings() []string {
	settings := []string{
		"shared_buffers=128MB", "huge_pages=off", // the huge pages are the real server's
		fmt.Sprint("max_connections=", 40+idlePool), "max_locks_per_transaction=96",
		"min_wal_size=256MB", "max_wal_size=512MB", "max_wal_senders=0",
		"autovacuum=off", "jit=off", "temp_buffers=" + kilobytes(min(s.TempBuffers, maxTempBuffers)),
	}
	for _, setting := range s.Settings {
		settings = append(settings, setting.Name+"="+setting.Value)
	}
	return settings
}

func (s server) initdbOptions() []string {
	const checksumsByDefault = 180000
	switch {
	case s.Checksums:
		return []string{"--data-checksums"}
	case s.VersionNum >= checksumsByDefault:
		return []string{"--no-data-checksums"}
	}
	return nil
}

func kilobytes(bytes int64) string { return fmt.Sprintf("%dkB", bytes/units.KiB) }

func deviceOf(path string) (uint64, error) {
	var stat syscall.Stat_t
	if err := syscall.Stat(path, &stat); err != nil {
		return 0, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return stat.Dev, nil
}
