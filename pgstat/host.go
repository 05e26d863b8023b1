package pgstat

import (
	"context"
	"path/filepath"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/disk"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat/internal/files"
	"github.com/pgtempest/pgtempest/pgstat/internal/pace"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

type hostReader struct {
	address connect.Address
	server  *source[serverFacts]
	layout  *source[files.Layout]

	all, busy, ioWait, written window.Series

	// These seldom change, so they are checked once a minute.
	checked       time.Time
	disks         []string
	hostMemory    int64
	noMemoryLimit bool // the server's cgroup has none, and need not be read
}

func (r *hostReader) read(ctx context.Context, meter *pace.Meter) (host Host, err error) {
	// Until the server answers, it counts as local only if its process was found or its address is a socket.
	layout := r.layout.Fresh()
	if server := r.server.Latest(); server.Value.elsewhere() ||
		server.At.IsZero() && layout.At.IsZero() && !filepath.IsAbs(r.address.Host) {
		return Host{}, errRemote
	}
	meter.OnThread(func() { host, err = r.measure(ctx, layout.Value.Process) })
	return host, err
}

func (r *hostReader) measure(ctx context.Context, server postmaster.Process) (Host, error) {
	const span, least = 900 * time.Millisecond, 200 * time.Millisecond
	now := time.Now()
	if now.Sub(r.checked) > time.Minute {
		whole, err := memory.Of(ctx, postmaster.Process{})
		if err != nil {
			return Host{}, err
		}
		r.checked, r.disks, r.hostMemory, r.noMemoryLimit = now, physicalDisks(), whole.Total, false
	}

	if r.noMemoryLimit {
		server = postmaster.Process{}
	}
	mem, err := memory.Of(ctx, server)
	if err != nil {
		return Host{}, err
	}
	if server.PID != 0 {
		r.noMemoryLimit = mem.Total == r.hostMemory
	}
	host := Host{MemoryBytes: mem.Total, AvailableBytes: mem.Available, SwapBytes: mem.SwapTotal, SwapUsedBytes: mem.SwapUsed}
	host.MemoryLimit, host.AvailableLimit = string(mem.TotalLimit), string(mem.AvailableLimit)

	if times, err := cpu.TimesWithContext(ctx, false); err == nil && len(times) == 1 {
		t := times[0]
		busy := t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
		r.all.Add(now, busy+t.Idle+t.Iowait, span)
		r.busy.Add(now, busy, span)
		r.ioWait.Add(now, t.Iowait, span)
		if all := r.all.Rate(least); all.PerSecond > 0 {
			share := func(s *window.Series) Rate { return Rate{min(1, max(0, s.Rate(least).PerSecond/all.PerSecond)), true} }
			host.Busy, host.IOWait = share(&r.busy), share(&r.ioWait)
		}
	}

	if counters, err := disk.IOCountersWithContext(ctx, r.disks...); err == nil && len(r.disks) > 0 {
		var written uint64
		for _, counter := range counters {
			written += counter.WriteBytes
		}
		r.written.Count(now, float64(written), span)
		host.DiskWrites = Rate(r.written.Rate(least))
	}
	return host, nil
}

// physicalDisks leaves out partitions, RAID and LVM, which would count each write again.
func physicalDisks() []string {
	devices, _ := filepath.Glob("/sys/block/*/device") // the pattern is constant
	for i, device := range devices {
		devices[i] = filepath.Base(filepath.Dir(device))
	}
	return devices
}
