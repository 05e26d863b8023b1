// Package status writes one snapshot for scripts and for people.
package status

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/output/figures"
	"github.com/pgtempest/pgtempest/internal/text/plain"
	"github.com/pgtempest/pgtempest/pgstat"
)

// An Object is a JSON object that keeps its keys in order.
type Object []member

type member struct {
	key   string
	value any // as for json.Marshal
}

// MarshalJSON implements [json.Marshaler].
func (o Object) MarshalJSON() ([]byte, error) {
	out := bytes.NewBufferString("{")
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false) // the caller's encoder decides
	for i, m := range o {
		if i > 0 {
			out.WriteByte(',')
		}
		fmt.Fprintf(out, "%q:", m.key)
		if err := encoder.Encode(m.value); err != nil {
			return nil, err
		}
	}
	return append(out.Bytes(), '}'), nil
}

type server struct {
	VersionNum int    `json:"version_num"`
	Database   string `json:"database"`
	InRecovery bool   `json:"in_recovery"`
	Address    string `json:"address"`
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

type permanentObject struct {
	Database string `json:"database"`
	Name     string `json:"name"`
	InRAM    bool   `json:"in_ram"`
}

type session struct {
	PID         int32    `json:"pid"`
	User        string   `json:"user"`
	Database    string   `json:"database"`
	Application string   `json:"application"`
	State       *string  `json:"state"`
	TempFiles   *int64   `json:"temp_files"`
	TempBytes   *int64   `json:"temp_bytes"`
	FilesOnDisk *int64   `json:"temp_files_on_disk"`
	SpillBytes  *int64   `json:"spill_bytes"`
	Churn       *float64 `json:"churn_per_s"`
	Client      *string  `json:"client"`
	BlockedBy   []int32  `json:"blocked_by"`
	MemoryBytes *int64   `json:"memory_bytes"`
	CPU         *float64 `json:"cpu"`
}

type table struct {
	Name     string `json:"name"`
	Bytes    *int64 `json:"bytes"`
	InRAM    *bool  `json:"in_ram"`
	Rows     int64  `json:"rows"`
	DeadRows int64  `json:"dead_rows"`
	XIDAge   int64  `json:"xid_age"`
}

type catalog struct {
	Name      string `json:"name"`
	HeapBytes int64  `json:"heap_bytes"`
	Bytes     int64  `json:"bytes"`
}

type database struct {
	Name         string   `json:"name"`
	TempFiles    *int64   `json:"temp_files"`
	TempBytes    *int64   `json:"temp_bytes"`
	Churn        *float64 `json:"churn_per_s"`
	CatalogBytes *int64   `json:"catalog_bytes"`
	Busy         *float64 `json:"busy_sessions"`
	CPU          *float64 `json:"cpu"`
	SpillRate    *float64 `json:"spill_bytes_per_s"`
	Platform     *string  `json:"platform"`
}

type wait struct {
	Type     string  `json:"type"`
	Event    string  `json:"event"`
	Sessions float64 `json:"sessions"`
}

type document struct {
	Object
	unknown map[string]string
}

// Document returns the output of status --json. Its keys are a contract: add, never change.
// What is not known is null, and a section that is null has its reason under "unknown".
func Document(s pgstat.Snapshot) Object { return newDocument(s).finish() }

// SessionDocument returns the output of status --pid --json.
func SessionDocument(s pgstat.Snapshot, tables pgstat.Reading[[]pgstat.TempTable]) Object {
	doc := newDocument(s)
	addSection(doc, "tables", tables, each(func(t pgstat.TempTable) table {
		return table{plain.Line(t.Name), when(t.SizeKnown, t.Bytes), when(t.PlaceKnown, t.InRAM), t.Rows, t.DeadRows, t.XIDAge}
	}))
	return doc.finish()
}

func (doc *document) finish() Object { return append(doc.Object, member{"unknown", doc.unknown}) }

// blockedBy is empty for a session that waits for no lock, and nil if its blockers are not known.
func blockedBy(s *pgstat.Snapshot, session pgstat.Session) []int32 {
	if session.State != "" && session.WaitType != "Lock" {
		return []int32{}
	}
	return s.LockWaitOf(session.PID).Blockers
}

func newDocument(s pgstat.Snapshot) *document {
	doc := &document{Object{{"format", 1}, {"taken_at", s.TakenAt.UTC().Truncate(time.Second)}}, map[string]string{}}
	addSection(doc, "server", s.Server, func(v pgstat.Server) server {
		return server{v.VersionNum, plain.Line(s.Focus), v.InRecovery, plain.Line(s.Address)}
	})
	doc.addFigures(&s)
	if why := whyChurnIsIncomplete(&s); why != "" {
		doc.unknown["emptying"] = plain.Line(why)
	}
	addSection(doc, "ram_disks", s.RAMDisks, each(func(v pgstat.RAMDisk) ramDisk {
		return ramDisk{
			plain.Line(v.Path), name(v.Database), name(v.Tablespace), v.SizeBytes, v.UsedBytes, v.Inodes, v.InodesUsed,
			when(v.FullIn > 0, math.Round(v.FullIn.Seconds())),
		}
	}))
	addSection(doc, "lasting_objects", s.Permanent, each(func(v pgstat.PermanentObject) permanentObject {
		return permanentObject{plain.Line(v.Database), plain.Line(v.Name), v.InRAM}
	}))
	addSection(doc, "databases", s.Databases, each(func(v pgstat.Database) database {
		return database{
			plain.Line(v.Name), when(v.TempFiles.Known(), v.TempFiles.Value.Total()), when(v.TempBytes.Known(), v.TempBytes.Value.Total()),
			when(v.Churn.Known(), rounded(v.Churn.Value.PerSecond())), when(v.CatalogBytes.Known(), v.CatalogBytes.Value),
			when(v.Busy.Known(), rounded(v.Busy.Value)), when(v.CPU.Known(), rounded(v.CPU.Value)),
			when(s.Spilling.Known(), math.Round(s.Spilling.Value.In(v.Name).BytesPerSecond())), name(v.PlatformID()),
		}
	}))
	addSection(doc, "sessions", s.Sessions, each(func(v pgstat.Session) session {
		return session{
			v.PID, plain.Line(v.User), plain.Line(v.Database), plain.Line(v.Application), name(v.State),
			when(v.TempKnown, v.TempFiles.Total()), when(v.TempKnown, v.TempBytes.Total()), when(v.TempKnown, v.TempFiles.OnDisk),
			when(s.Spills.Known(), v.SpillBytes), when(v.ChurnKnown, rounded(v.Churn.PerSecond())),
			name(v.Client), blockedBy(&s, v), when(v.MemoryKnown, v.MemoryBytes), when(v.CPU.Known, rounded(v.CPU.PerSecond)),
		}
	}))
	addSection(doc, "catalogs", s.Focused().Catalogs, each(func(v pgstat.Catalog) catalog {
		return catalog{v.Name, v.HeapBytes, v.Bytes}
	}))
	addSection(doc, "waits", s.Waits, func(v pgstat.Waits) []wait {
		return each(func(w pgstat.Wait) wait { return wait{w.Type, w.Event, rounded(w.Sessions)} })(v.Average)
	})
	return doc
}

// addFigures adds the objects that the figures' keys name. An object is null if the section of its first figure is unknown.
func (doc *document) addFigures(s *pgstat.Snapshot) {
	objects := map[string]*Object{}
	for _, f := range figures.All {
		name, key, ok := strings.Cut(f.Key, ".")
		if !ok {
			continue
		}
		if objects[name] == nil {
			objects[name] = &Object{}
			addSection(doc, name, f.Section.Of(s), func(struct{}) *Object { return objects[name] })
		}
		value := f.Of(s)
		*objects[name] = append(*objects[name], member{key, when(!math.IsNaN(value), rounded(value))})
	}
}

func addSection[T, U any](doc *document, key string, s pgstat.Reading[T], convert func(T) U) {
	added := member{key: key}
	if s.Known() {
		added.value = convert(s.Value)
	} else {
		doc.unknown[key] = reason(s)
	}
	doc.Object = append(doc.Object, added)
}

func reason[T any](s pgstat.Reading[T]) string {
	return plain.Line(cmp.Or(s.Missing.Error(), "not measured yet"))
}

// each never gives nil, so that an empty list is [] and only an unknown one is null.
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

func name(text string) *string { return when(text != "", plain.Line(text)) }

// rounded keeps three decimals. A whole number is left alone: multiplying a large one would lose digits.
func rounded(x float64) float64 {
	if x == math.Trunc(x) {
		return x
	}
	return math.Round(x*1000) / 1000
}
