package collect

import (
	"context"
	"path/filepath"
	"time"

	"github.com/shirou/gopsutil/v3/cpu"
	"github.com/shirou/gopsutil/v3/disk"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/internal/schedule"
	"github.com/pgtempest/pgtempest/pgstat/internal/window"
)

var _ = register(schedule.Slow, (*hostReader).read).
	publish(func(to *Assembly, r pgstat.Reading[pgstat.Host]) { to.Host = r })

type hostReader struct{ all, busy, ioWait, written window.Series }

func (h *hostReader) read(ctx context.Context, r Run) (host pgstat.Host, err error) {
	// Until the server answers, it counts as local only if its process was found or its address is a socket.
	layout, server := Layout.Fresh(r), Server.Latest(r.Set)
	if server.Value.Elsewhere() || server.At.IsZero() && layout.At.IsZero() && !filepath.IsAbs(r.Address.Host) {
		return host, pgstat.ErrRemote
	}
	r.OnThread(func() { host, err = h.measure(ctx, layout.Value.Process) })
	if err == nil && !host.Busy.Known {
		r.Again()
	}
	return host, err
}

func (h *hostReader) measure(ctx context.Context, server postmaster.Process) (pgstat.Host, error) {
	const span, least = 900 * time.Millisecond, 200 * time.Millisecond
	now := time.Now()
	mem, err := memory.Of(ctx, server)
	if err != nil {
		return pgstat.Host{}, err
	}
	host := pgstat.Host{
		MemoryBytes: mem.Total, AvailableBytes: mem.Available, SwapBytes: mem.SwapTotal, SwapUsedBytes: mem.SwapUsed,
		MemoryLimit: string(mem.TotalLimit), AvailableLimit: string(mem.AvailableLimit),
	}
	if times, err := cpu.TimesWithContext(ctx, false); err == nil && len(times) == 1 {
		t := times[0]
		busy := t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal
		h.all.Add(now, busy+t.Idle+t.Iowait, span)
		h.busy.Add(now, busy, span)
		h.ioWait.Add(now, t.Iowait, span)
		if all := h.all.Rate(least); all.PerSecond > 0 {
			share := func(s *window.Series) pgstat.Rate {
				return pgstat.Rate{PerSecond: min(1, max(0, s.Rate(least).PerSecond/all.PerSecond)), Known: true}
			}
			host.Busy, host.IOWait = share(&h.busy), share(&h.ioWait)
		}
	}
	disks := physicalDisks()
	if counters, err := disk.IOCountersWithContext(ctx, disks...); err == nil && len(disks) > 0 {
		var written uint64
		for _, counter := range counters {
			written += counter.WriteBytes
		}
		h.written.Count(now, float64(written), span)
		host.DiskWrites = h.written.Rate(least)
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
