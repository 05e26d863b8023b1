package figures

import (
	"math"

	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

type snapshot = *pgstat.Snapshot

// The sections. Their names are released: add, never change.
var (
	Server    = section("server", func(s snapshot) *pgstat.Reading[pgstat.Server] { return &s.Server })
	Host      = section("host", func(s snapshot) *pgstat.Reading[pgstat.Host] { return &s.Host })
	TempFiles = section("temp_files", func(s snapshot) *pgstat.Reading[pgstat.Split] { return &s.TempFiles })
	TempBytes = section("temp_bytes", func(s snapshot) *pgstat.Reading[pgstat.Split] { return &s.TempBytes })
	Leftovers = section("leftovers", func(s snapshot) *pgstat.Reading[pgstat.Ownership] { return &s.Ownership })
	Spills    = section("spills", func(s snapshot) *pgstat.Reading[pgstat.Spills] { return &s.Spills })
	Spilling  = section("spilling", func(s snapshot) *pgstat.Reading[pgstat.Spilling] { return &s.Spilling })
	RAMDisks  = section("ram_disks", func(s snapshot) *pgstat.Reading[[]pgstat.RAMDisk] { return &s.RAMDisks })
	Permanent = section("lasting_objects", func(s snapshot) *pgstat.Reading[[]pgstat.PermanentObject] { return &s.Permanent })
	Sessions  = section("sessions", func(s snapshot) *pgstat.Reading[[]pgstat.Session] { return &s.Sessions })
	Databases = section("databases", func(s snapshot) *pgstat.Reading[[]pgstat.Database] { return &s.Databases })
	Waits     = section("waits", func(s snapshot) *pgstat.Reading[pgstat.Waits] { return &s.Waits })
	Churn     = section("churn", func(s snapshot) *pgstat.Reading[pgstat.Churn] { return &s.Focused().Churn })
	Catalogs  = section("catalogs", func(s snapshot) *pgstat.Reading[[]pgstat.Catalog] { return &s.Focused().Catalogs })
)

// The figures. Their keys, metrics and labels are released: add, never change.
// Only those that a chart or other code refers to need a name.
var (
	_ = add(Figure{Section: Server, Metric: "server_in_recovery", Help: "Whether the server is a standby."},
		func(s snapshot) float64 { return flag(s.Server.Value.InRecovery) })

	_ = add(
		Figure{
			Section: Host, Key: "host.memory_bytes", Metric: "memory_bytes",
			Help: "The host's memory, or the limit of the server's cgroup or of strict overcommit if that is less.",
		},
		func(s snapshot) float64 { return float64(s.Host.Value.MemoryBytes) },
	)
	_ = add(
		Figure{Section: Host, Key: "host.available_bytes", Metric: "memory_available_bytes", Help: "How much of that memory is available."},
		func(s snapshot) float64 { return float64(s.Host.Value.AvailableBytes) })
	MemoryUsed = add(Figure{Section: Host},
		func(s snapshot) float64 { return float64(s.Host.Value.MemoryBytes - s.Host.Value.AvailableBytes) })
	SwapUsed = add(Figure{Section: Host, Key: "host.swap_used_bytes"},
		func(s snapshot) float64 { return float64(s.Host.Value.SwapUsedBytes) })
	CPUBusy = add(Figure{Section: Host, Key: "host.cpu_busy", Text: "CPU %s busy", Format: units.Percent},
		func(s snapshot) float64 { return perSecond(s.Host.Value.Busy) })
	IOWait = add(Figure{Section: Host, Key: "host.cpu_iowait", Text: "%s I/O wait", Format: units.Percent},
		func(s snapshot) float64 { return perSecond(s.Host.Value.IOWait) })
	DiskWrites = add(Figure{Section: Host, Key: "host.disk_write_bytes_per_s", Text: "%s/s written", Format: bytes},
		func(s snapshot) float64 { return perSecond(s.Host.Value.DiskWrites) })

	_ = add(Figure{Section: TempFiles, Key: "temp_tables.files"},
		func(s snapshot) float64 { return float64(s.TempFiles.Value.Total()) })
	FilesInRAM = add(
		Figure{
			Section: TempFiles, Key: "temp_tables.files_in_ram", Metric: "temp_table_files", Label: Label{"place", "ram"},
			Help: "Files of temp tables in the whole cluster.",
		},
		func(s snapshot) float64 { return float64(s.TempFiles.Value.InRAM) },
	)
	FilesOnDisk = add(Figure{Section: TempFiles, Key: "temp_tables.files_on_disk", Metric: "temp_table_files", Label: Label{"place", "disk"}},
		func(s snapshot) float64 { return float64(s.TempFiles.Value.OnDisk) })
	_ = add(Figure{Section: TempBytes, Key: "temp_tables.bytes"},
		func(s snapshot) float64 { return float64(s.TempBytes.Value.Total()) })
	_ = add(
		Figure{
			Section: TempBytes, Key: "temp_tables.bytes_in_ram", Metric: "temp_table_bytes", Label: Label{"place", "ram"},
			Help: "The size of temp tables in the whole cluster.",
		},
		func(s snapshot) float64 { return float64(s.TempBytes.Value.InRAM) },
	)
	_ = add(Figure{Section: TempBytes, Key: "temp_tables.bytes_on_disk", Metric: "temp_table_bytes", Label: Label{"place", "disk"}},
		func(s snapshot) float64 { return float64(s.TempBytes.Value.OnDisk) })

	_ = add(
		Figure{Section: Leftovers, Key: "leftovers.files", Metric: "leftover_files", Help: "Temp-table files of sessions that have ended."},
		func(s snapshot) float64 { return float64(s.Ownership.Value.Leftover.Files) })
	_ = add(Figure{Section: Leftovers, Key: "leftovers.bytes", Metric: "leftover_bytes", Help: "The size of those files."},
		func(s snapshot) float64 { return float64(s.Ownership.Value.Leftover.Bytes) })

	Created = add(Figure{Section: Churn, Key: "churn.created_per_s", Metric: "churn_relations_per_second", Label: Label{"operation", "create"},
		Help: "Relations that come and go in the watched database."},
		func(s snapshot) float64 { return s.Focused().Churn.Value.Created })
	Truncated = add(
		Figure{Section: Churn, Key: "churn.truncated_per_s", Metric: "churn_relations_per_second", Label: Label{"operation", "truncate"}},
		func(s snapshot) float64 { return s.Focused().Churn.Value.Truncated })
	_ = add(Figure{Section: Churn, Key: "churn.dropped_per_s", Metric: "churn_relations_per_second", Label: Label{"operation", "drop"}},
		func(s snapshot) float64 { return s.Focused().Churn.Value.Dropped })

	AllCreated   = add(Figure{Section: Churn}, watchedChurn(func(c pgstat.Churn) float64 { return c.Created }))
	AllTruncated = add(Figure{Section: Churn}, watchedChurn(func(c pgstat.Churn) float64 { return c.Truncated }))

	CatalogBytes = add(Figure{Section: Catalogs}, func(s snapshot) (bytes float64) {
		for _, catalog := range s.Focused().Catalogs.Value {
			bytes += float64(catalog.Bytes)
		}
		return bytes
	})

	_ = add(
		Figure{Section: Spills, Key: "spills.files", Metric: "spill_files", Help: "Files of sorts and hashes that did not fit in work_mem."},
		func(s snapshot) float64 { return float64(s.Spills.Value.Files) })
	_ = add(Figure{Section: Spills, Key: "spills.bytes", Metric: "spill_bytes", Help: "The size of those files."},
		func(s snapshot) float64 { return float64(s.Spills.Value.Bytes) })
	SpillRate = add(Figure{
		Section: Spilling, Key: "spills.bytes_per_s", Metric: "spill_bytes_per_second", Help: "What was spilled in the last minute, a second.",
	}, func(s snapshot) float64 { return s.Spilling.Value.BytesPerSecond() })
	_ = add(Figure{
		Section: Spilling, Key: "spills.files_per_s", Metric: "spill_files_per_second", Help: "The files that it was spilled to, a second.",
	}, func(s snapshot) float64 {
		_, files := s.Spilling.Value.Rates()
		return files
	})
	_ = add(Figure{
		Section: Spills, Key: "spills.slot_bytes", Metric: "spill_slot_bytes", Help: "The spills of logical decoding, on disk now.",
	}, func(s snapshot) float64 { return float64(s.Spills.Value.SlotBytes) })

	_ = add(Figure{Section: Permanent, Metric: "lasting_objects", Help: "Permanent and unlogged objects in a tablespace that has a RAM disk."},
		func(s snapshot) float64 { return float64(len(s.Permanent.Value)) })

	_ = add(
		Figure{
			Section: Sessions, Metric: "oldest_snapshot_transactions", Help: "The transactions whose dead rows some session keeps from vacuum.",
		},
		func(s snapshot) float64 {
			return most(s, func(session *pgstat.Session) int64 { return session.XminAge })
		},
	)
	_ = add(
		Figure{Section: Sessions, Metric: "largest_holder_bytes", Help: "The most temp-table space that any one session is known to hold."},
		func(s snapshot) float64 {
			return when(s.Ownership.Known(), most(s, func(session *pgstat.Session) int64 { return session.TempBytes.Total() }))
		},
	)
)

// watchedChurn adds up all the databases that are watched, whichever is the worst.
func watchedChurn(part func(pgstat.Churn) float64) func(snapshot) float64 {
	return func(s snapshot) (sum float64) {
		for d := range s.Watched() {
			sum += part(d.Churn.OrZero())
		}
		return sum
	}
}

func when(known bool, value float64) float64 {
	if !known {
		return math.NaN()
	}
	return value
}

func perSecond(r pgstat.Rate) float64 { return when(r.Known, r.PerSecond) }

func flag(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func most(s snapshot, of func(*pgstat.Session) int64) float64 {
	var most int64
	for i := range s.Sessions.Value {
		most = max(most, of(&s.Sessions.Value[i]))
	}
	return float64(most)
}

func bytes(n float64) string { return units.Bytes(int64(n)) }
