// Package status writes one snapshot for scripts and for people.
package status

import (
	"cmp"
	"math"
	"time"

	"github.com/pgtempest/pgtempest/internal/plain"
	"github.com/pgtempest/pgtempest/pgstat"
)

// JSON is the output of status --json. Its keys are a contract: add, never change.
// What is not known is null, and a null section has its reason in Unknown.
type JSON struct {
	Format     int               `json:"format"`
	TakenAt    time.Time         `json:"taken_at"`
	Server     *server           `json:"server"`
	Host       *host             `json:"host"`
	TempTables *tempTables       `json:"temp_tables"`
	Leftovers  *usage            `json:"leftovers"`
	Churn      *churn            `json:"churn"`
	Spills     *usage            `json:"spills"`
	RAMDisks   *[]ramDisk        `json:"ram_disks"`
	Lasting    *[]lastingObject  `json:"lasting_objects"`
	Sessions   *[]session        `json:"sessions"`
	Catalogs   *[]catalog        `json:"catalogs"`
	Waits      *[]wait           `json:"waits"`
	Unknown    map[string]string `json:"unknown"`
}

type server struct {
	VersionNum int    `json:"version_num"`
	Database   string `json:"database"`
	InRecovery bool   `json:"in_recovery"`
	Address    string `json:"address"`
}

type host struct {
	MemoryBytes    int64    `json:"memory_bytes"`
	AvailableBytes int64    `json:"available_bytes"`
	SwapUsedBytes  int64    `json:"swap_used_bytes"`
	CPUBusy        *float64 `json:"cpu_busy"`
	CPUIOWait      *float64 `json:"cpu_iowait"`
	DiskWrites     *float64 `json:"disk_write_bytes_per_s"`
}

type tempTables struct {
	Files       int64  `json:"files"`
	FilesInRAM  int64  `json:"files_in_ram"`
	FilesOnDisk int64  `json:"files_on_disk"`
	Bytes       *int64 `json:"bytes"`
	BytesInRAM  *int64 `json:"bytes_in_ram"`
	BytesOnDisk *int64 `json:"bytes_on_disk"`
}

type churn struct {
	Created   float64 `json:"created_per_s"`
	Truncated float64 `json:"truncated_per_s"`
	Dropped   float64 `json:"dropped_per_s"`
}

type usage struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

type ramDisk struct {
	Path       string   `json:"path"`
	Database   *string  `json:"database"`
	Tablespace *string  `json:"tablespace"`
	SizeBytes  int64    `json:"size_bytes"`
	UsedBytes  int64    `json:"used_bytes"`
	Inodes     int64    `json:"inodes"`
	InodesUsed int64    `json:"inodes_used"`
	FullIn     *float64 `json:"full_in_s"`
}

type lastingObject struct {
	Database string `json:"database"`
	Name     string `json:"name"`
	InRAM    bool   `json:"in_ram"`
}

type session struct {
	PID         int32   `json:"pid"`
	User        string  `json:"user"`
	Database    string  `json:"database"`
	Application string  `json:"application"`
	State       *string `json:"state"`
	TempFiles   *int64  `json:"temp_files"`
	TempBytes   *int64  `json:"temp_bytes"`
	FilesOnDisk *int64  `json:"temp_files_on_disk"`
	SpillBytes  *int64  `json:"spill_bytes"`
}

type catalog struct {
	Name      string `json:"name"`
	HeapBytes int64  `json:"heap_bytes"`
	Bytes     int64  `json:"bytes"`
}

type wait struct {
	Type     string  `json:"type"`
	Event    string  `json:"event"`
	Sessions float64 `json:"sessions"`
}

// Document turns a snapshot into its JSON form.
func Document(s pgstat.Snapshot) JSON {
	doc := JSON{Format: 1, TakenAt: s.TakenAt.UTC().Truncate(time.Second), Unknown: map[string]string{}}
	doc.Server = section(&doc, "server", s.Server, func(v pgstat.Server) server {
		return server{v.VersionNum, plain.Line(s.Database), v.InRecovery, plain.Line(s.Address)}
	})
	doc.Host = section(&doc, "host", s.Host, func(v pgstat.Host) host {
		return host{v.MemoryBytes, v.AvailableBytes, v.SwapUsedBytes, rate(v.Busy), rate(v.IOWait), rate(v.DiskWrites)}
	})
	doc.TempTables = section(&doc, "temp_tables", s.TempFiles, func(v pgstat.Split) tempTables {
		bytes, known := s.TempBytes.Value, s.TempBytes.Known()
		return tempTables{v.Total(), v.InRAM, v.OnDisk, when(known, bytes.Total()), when(known, bytes.InRAM), when(known, bytes.OnDisk)}
	})
	doc.Leftovers = section(&doc, "leftovers", s.Ownership, func(v pgstat.Ownership) usage { return usage(v.Leftover) })
	doc.Churn = section(&doc, "churn", s.Churn, func(v pgstat.Churn) churn {
		return churn{rounded(v.Created), rounded(v.Truncated), rounded(v.Dropped)}
	})
	doc.Spills = section(&doc, "spills", s.Spills, func(v pgstat.Usage) usage { return usage(v) })
	doc.RAMDisks = section(&doc, "ram_disks", s.RAMDisks, each(func(v pgstat.RAMDisk) ramDisk {
		return ramDisk{
			plain.Line(v.Path), name(v.Database), name(v.Tablespace), v.SizeBytes, v.UsedBytes, v.Inodes, v.InodesUsed,
			when(v.FullIn > 0, math.Round(v.FullIn.Seconds())),
		}
	}))
	doc.Lasting = section(&doc, "lasting_objects", s.Lasting, each(func(v pgstat.LastingObject) lastingObject {
		return lastingObject{plain.Line(v.Database), plain.Line(v.Name), v.InRAM}
	}))
	doc.Sessions = section(&doc, "sessions", s.Sessions, each(func(v pgstat.Session) session {
		return session{
			v.PID, plain.Line(v.User), plain.Line(v.Database), plain.Line(v.Application), name(v.State),
			when(v.TempKnown, v.TempFiles.Total()), when(v.TempKnown, v.TempBytes.Total()), when(v.TempKnown, v.TempFiles.OnDisk),
			when(s.Spills.Known(), v.SpillBytes),
		}
	}))
	doc.Catalogs = section(&doc, "catalogs", s.Catalogs, each(func(v pgstat.Catalog) catalog {
		return catalog{v.Name, v.HeapBytes, v.Bytes}
	}))
	doc.Waits = section(&doc, "waits", s.Waits, func(v pgstat.Waits) []wait {
		return each(func(w pgstat.Wait) wait { return wait{w.Type, w.Event, rounded(w.Sessions)} })(v.Average)
	})
	return doc
}

func section[T, U any](doc *JSON, key string, s pgstat.Section[T], convert func(T) U) *U {
	if !s.Known() {
		doc.Unknown[key] = reason(s)
		return nil
	}
	return new(convert(s.Value))
}

func reason[T any](s pgstat.Section[T]) string {
	return plain.Line(cmp.Or(s.Problem, "not measured yet"))
}

// each never gives nil, so that none is [] and only unknown is null.
func each[T, U any](convert func(T) U) func([]T) []U {
	return func(values []T) []U {
		converted := make([]U, len(values))
		for i, value := range values {
			converted[i] = convert(value)
		}
		return converted
	}
}

func when[T any](known bool, value T) *T {
	if !known {
		return nil
	}
	return &value
}

func name(text string) *string    { return when(text != "", plain.Line(text)) }
func rate(r pgstat.Rate) *float64 { return when(r.Known, rounded(r.PerSecond)) }
func rounded(x float64) float64   { return math.Round(x*1000) / 1000 }
