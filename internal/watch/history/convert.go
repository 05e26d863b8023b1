package history

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/pgstat"
)

// This file converts between schema.go and the rest of the program.
// Storing drops needless precision, so that values repeat and compress.

// What is stored is an index in one of these. Add only at the end.
var (
	severities = []diagnose.Severity{diagnose.Info, diagnose.Warning, diagnose.Critical}
	obstacles  = []pgstat.Obstacle{pgstat.NoObstacle, pgstat.NoRAMDisk, pgstat.NotSet, pgstat.Overridden, pgstat.NotGranted}
)

// storeSample keeps the shapes of statements only if keepShapes is set.
func storeSample(s Sample, keepShapes bool) *sample {
	sessions := &s.Snapshot.Sessions.Value
	leftOut := s.SessionsLeftOut + max(0, len(*sessions)-mostSessions)
	*sessions = worthKeeping(*sessions)
	findings := list(storeFinding, mostOfAny)(s.Findings)
	for i := 0; !keepShapes && i < len(findings); i++ {
		findings[i].Statements = nil
	}
	stored := storeSnapshot(&s.Snapshot)
	for i := 0; !keepShapes && i < len(stored.Activity.Value); i++ {
		stored.Activity.Value[i].Statement = ""
	}
	for i := 0; !keepShapes && i < len(stored.Spillers.Each); i++ {
		stored.Spillers.Each[i].Statement = ""
	}
	return &sample{stored, findings, leftOut}
}

func loadSample(s *sample) Sample {
	return Sample{loadSnapshot(&s.Snapshot), all(loadFinding)(s.Findings), s.SessionsLeftOut}
}

func storeSnapshot(s *pgstat.Snapshot) snapshot {
	focus, databases := s.Focused(), s.Databases
	if databases.At.IsZero() {
		databases.Value = nil // only the focus of an old recording
	}
	return snapshot{
		TakenAt: s.TakenAt, Address: s.Address, AllDatabases: s.Only == "", Database: s.Focus, CatalogLock: storeLock(focus.CatalogLock),
		Server:    store(s.Server, storeServer),
		Host:      store(s.Host, storeHost),
		TempFiles: store(s.TempFiles, storeSplit),
		TempBytes: store(s.TempBytes, storeSplit),
		Ownership: store(s.Ownership, storeOwnership),
		Spills:    store(s.Spills, func(s pgstat.Spills) usage { return usage(s.Usage) }),
		SlotBytes: s.Spills.Value.SlotBytes,
		SpillRate: store(s.Spilling, storeSpillRate),
		Spillers:  storeSpillers(s.Spilling.Value),
		RAMDisks:  store(s.RAMDisks, list(storeRAMDisk, mostOfAny)),
		Lasting:   store(s.Permanent, list(func(o pgstat.PermanentObject) permanentObject { return permanentObject(o) }, mostOfAny)),
		Sessions:  store(s.Sessions, all(storeSession)),
		Routes:    store(s.Routes, list(storeRoute, mostOfAny)),
		Waits:     store(s.Waits, storeWaits),
		Activity:  store(s.ServerTime, func(t pgstat.ServerTime) []activity { return list(storeWork, mostWaits)(t) }),
		LockWaits: store(s.LockWaits, list(storeLockWait, mostOfAny)),
		Databases: store(databases, list(storeDatabase, mostDatabases)),
		Churn:     store(focus.Churn, storeChurn),
		Catalogs:  store(focus.Catalogs, list(storeCatalog, mostOfAny)),
	}
}

func loadSnapshot(s *snapshot) pgstat.Snapshot {
	loaded := pgstat.Snapshot{TakenAt: s.TakenAt, Address: s.Address, Focus: s.Database, Cluster: loadCluster(s)}
	if !s.AllDatabases {
		loaded.Only = s.Database
	}
	loaded.Databases = load(s.Databases, all(func(d database) pgstat.Database { return loadDatabase(d, s.Databases.At) }))
	if !slices.ContainsFunc(s.Databases.Value, func(d database) bool { return d.Name == s.Database }) {
		loaded.Databases.Value = append(loaded.Databases.Value, pgstat.Database{Name: s.Database})
	}
	focus := loaded.Focused()
	focus.CatalogLock, focus.Churn, focus.Catalogs = loadLock(s.CatalogLock), load(s.Churn, loadChurn), load(s.Catalogs, all(loadCatalog))
	return loaded
}

func loadCluster(s *snapshot) pgstat.Cluster {
	return pgstat.Cluster{
		Server:     load(s.Server, func(s server) pgstat.Server { return pgstat.Server(s) }),
		Host:       load(s.Host, loadHost),
		TempFiles:  load(s.TempFiles, loadSplit),
		TempBytes:  load(s.TempBytes, loadSplit),
		Ownership:  load(s.Ownership, loadOwnership),
		Spills:     load(s.Spills, func(u usage) pgstat.Spills { return pgstat.Spills{Usage: pgstat.Usage(u), SlotBytes: s.SlotBytes} }),
		Spilling:   load(s.SpillRate, s.Spillers.load),
		RAMDisks:   load(s.RAMDisks, all(loadRAMDisk)),
		Permanent:  load(s.Lasting, all(func(o permanentObject) pgstat.PermanentObject { return pgstat.PermanentObject(o) })),
		Sessions:   load(s.Sessions, all(loadSession)),
		Routes:     load(s.Routes, all(loadRoute)),
		Waits:      load(s.Waits, loadWaits),
		ServerTime: load(s.Activity, func(stored []activity) pgstat.ServerTime { return all(loadWork)(stored) }),
		LockWaits:  load(s.LockWaits, all(loadLockWait)),
	}
}

func store[T, S any](s pgstat.Reading[T], convert func(T) S) section[S] {
	return section[S]{convert(s.Value), s.At, s.Missing.Error()}
}

func load[S, T any](s section[S], convert func(S) T) pgstat.Reading[T] {
	return pgstat.Reading[T]{Value: convert(s.Value), At: s.At, Missing: loadReason(s.Problem)}
}

func loadReason(text string) *pgstat.Reason {
	if text == "" {
		return nil
	}
	return &pgstat.Reason{Text: text}
}

var errNotRecorded = &pgstat.Reason{Kind: pgstat.Postponed, Text: "not recorded for this database"}

// Format 1 has a lock as a sentence.
var storedLock = regexp.MustCompile(
	`(?s)^(?:pid (\d+)|a prepared transaction) (holds|waits for) an exclusive lock on (\S+) in database (".*")$`)

func storeLock(l *connect.CatalogLockError) string {
	if l == nil {
		return ""
	}
	holder, verb := "a prepared transaction", "waits for"
	if l.PID != 0 {
		holder = fmt.Sprint("pid ", l.PID)
	}
	if l.Granted {
		verb = "holds"
	}
	return fmt.Sprintf("%s %s an exclusive lock on %s in database %q", holder, verb, l.Catalog, l.Database)
}

func loadLock(stored string) *connect.CatalogLockError {
	parts := storedLock.FindStringSubmatch(stored)
	if parts == nil {
		return nil
	}
	pid, _ := strconv.ParseInt(parts[1], 10, 32) // a prepared transaction has none
	database, _ := strconv.Unquote(parts[4])     // it was quoted in that way
	return &connect.CatalogLockError{PID: int32(pid), Granted: parts[2] == "holds", Catalog: parts[3], Database: database}
}

// storeDatabase leaves out the times of reading, which change at every tick.
func storeDatabase(d pgstat.Database) database {
	stored := database{
		Name: d.Name, CatalogLock: storeLock(d.CatalogLock), Platform: d.PlatformID(),
		TempFiles: store(d.TempFiles, storeSplit), TempBytes: store(d.TempBytes, storeSplit),
		Churn: store(d.Churn, storeChurn), CatalogBytes: store(d.CatalogBytes, unchanged),
		Busy: store(d.Busy, rounded), CPU: store(d.CPU, rounded),
	}
	stored.stamp(time.Unix(1, 0))
	return stored
}

func loadDatabase(d database, readAt time.Time) pgstat.Database {
	d.stamp(readAt)
	return pgstat.Database{
		Name: d.Name, CatalogLock: loadLock(d.CatalogLock), Catalogs: pgstat.Reading[[]pgstat.Catalog]{Missing: errNotRecorded},
		TempFiles: load(d.TempFiles, loadSplit), TempBytes: load(d.TempBytes, loadSplit),
		Churn: load(d.Churn, loadChurn), CatalogBytes: load(d.CatalogBytes, unchanged),
		Busy: load(d.Busy, unchanged), CPU: load(d.CPU, unchanged), PlatformUse: pgstat.PlatformUse{Platform: platform.ByID(d.Platform)},
	}
}

// stamp gives one time of reading to all of a database's sections that have one.
func (d *database) stamp(at time.Time) {
	for _, readAt := range []*time.Time{&d.TempFiles.At, &d.TempBytes.At, &d.Churn.At, &d.CatalogBytes.At, &d.Busy.At, &d.CPU.At} {
		if !readAt.IsZero() {
			*readAt = at
		}
	}
}

func storeServer(s pgstat.Server) server {
	return server{s.VersionNum, s.InRecovery, toSecond(s.Started)}
}

func storeSplit(s pgstat.Split) split { return split(s) }
func loadSplit(s split) pgstat.Split  { return pgstat.Split(s) }

func storeRate(r pgstat.Rate) rate { return rate{rounded(r.PerSecond), r.Known} }

func storeChurn(c pgstat.Churn) churn {
	return churn{rounded(c.Created), rounded(c.Truncated), rounded(c.Dropped), rounded(c.Emptied)}
}

func loadChurn(c churn) pgstat.Churn { return pgstat.Churn(c) }

func storeHost(h pgstat.Host) host {
	return host{
		MemoryBytes: h.MemoryBytes, AvailableBytes: h.AvailableBytes, MemoryLimit: h.MemoryLimit, AvailableLimit: h.AvailableLimit,
		SwapBytes: h.SwapBytes, SwapUsedBytes: h.SwapUsedBytes,
		Busy: storeRate(h.Busy), IOWait: storeRate(h.IOWait), DiskWrites: storeRate(h.DiskWrites),
	}
}

func loadHost(h host) pgstat.Host {
	return pgstat.Host{
		MemoryBytes: h.MemoryBytes, AvailableBytes: h.AvailableBytes, MemoryLimit: h.MemoryLimit, AvailableLimit: h.AvailableLimit,
		SwapBytes: h.SwapBytes, SwapUsedBytes: h.SwapUsedBytes,
		Busy: pgstat.Rate(h.Busy), IOWait: pgstat.Rate(h.IOWait), DiskWrites: pgstat.Rate(h.DiskWrites),
	}
}

func storeOwnership(o pgstat.Ownership) ownership {
	return ownership{usage(o.Leftover), usage(o.Unknown), o.EmptiedInPlace}
}

func loadOwnership(o ownership) pgstat.Ownership {
	return pgstat.Ownership{Leftover: pgstat.Usage(o.Leftover), Unknown: pgstat.Usage(o.Unknown), EmptiedInPlace: o.EmptiedInPlace}
}

func storeRAMDisk(d pgstat.RAMDisk) ramDisk {
	return ramDisk{
		Path: d.Path, Tablespace: d.Tablespace, Database: d.Database, SizeBytes: d.SizeBytes, UsedBytes: d.UsedBytes,
		Inodes: d.Inodes, InodesUsed: d.InodesUsed, Growth: storeRate(d.Growth), FullIn: d.FullIn, Burst: d.Burst,
	}
}

func loadRAMDisk(d ramDisk) pgstat.RAMDisk {
	return pgstat.RAMDisk{
		Path: d.Path, Tablespace: d.Tablespace, Database: d.Database, SizeBytes: d.SizeBytes, UsedBytes: d.UsedBytes,
		Inodes: d.Inodes, InodesUsed: d.InodesUsed, Growth: pgstat.Rate(d.Growth), FullIn: d.FullIn, Burst: d.Burst,
	}
}

func storeSession(s pgstat.Session) session {
	return session{
		PID: s.PID, User: s.User, Database: s.Database, Application: s.Application, Client: s.Client,
		State: s.State, WaitType: s.WaitType, WaitEvent: s.WaitEvent, Kind: s.Kind, XminAge: s.XminAge, SpillBytes: s.SpillBytes,
		Started: toSecond(s.Started), StateSince: toSecond(s.StateSince), Transaction: toSecond(s.Transaction),
		TempKnown: s.TempKnown, TempFiles: split(s.TempFiles), TempBytes: split(s.TempBytes),
		ChurnKnown: s.ChurnKnown, Churn: storeChurn(s.Churn),
		MemoryKnown: s.MemoryKnown, MemoryBytes: s.MemoryBytes, CPU: storeRate(s.CPU), DiskWrites: storeRate(s.DiskWrites),
	}
}

func loadSession(s session) pgstat.Session {
	return pgstat.Session{
		PID: s.PID, User: s.User, Database: s.Database, Application: s.Application, Client: s.Client,
		State: s.State, WaitType: s.WaitType, WaitEvent: s.WaitEvent, Kind: s.Kind, XminAge: s.XminAge, SpillBytes: s.SpillBytes,
		Started: s.Started, StateSince: s.StateSince, Transaction: s.Transaction,
		TempKnown: s.TempKnown, TempFiles: pgstat.Split(s.TempFiles), TempBytes: pgstat.Split(s.TempBytes),
		ChurnKnown: s.ChurnKnown, Churn: pgstat.Churn(s.Churn),
		MemoryKnown: s.MemoryKnown, MemoryBytes: s.MemoryBytes, CPU: pgstat.Rate(s.CPU), DiskWrites: pgstat.Rate(s.DiskWrites),
	}
}

func storeRoute(r pgstat.Route) route {
	return route{r.Role, r.Database, slices.Index(obstacles, r.Obstacle)}
}

func loadRoute(r route) pgstat.Route {
	return pgstat.Route{Role: r.Role, Database: r.Database, Obstacle: nearest(obstacles, r.Obstacle)}
}

func storeWait(w pgstat.Wait) wait { return wait{w.Type, w.Event, rounded(w.Sessions)} }
func loadWait(w wait) pgstat.Wait  { return pgstat.Wait(w) }

func storeWaits(w pgstat.Waits) waits {
	return waits{list(storeWait, mostWaits)(w.Average), list(storeWait, mostWaits)(w.Latest)}
}

func loadWaits(w waits) pgstat.Waits {
	return pgstat.Waits{Average: all(loadWait)(w.Average), Latest: all(loadWait)(w.Latest)}
}

func (c *causes) each() map[cpuprofile.Cause]*uint8 {
	return map[cpuprofile.Cause]*uint8{
		cpuprofile.FileSystem: &c.FileSystem, cpuprofile.Tmpfs: &c.Tmpfs, cpuprofile.Catalog: &c.Catalog,
		cpuprofile.Invalidation: &c.Invalidation, cpuprofile.Locks: &c.Locks, cpuprofile.TempBuffers: &c.TempBuffers,
		cpuprofile.WAL: &c.WAL, cpuprofile.Spills: &c.Spills, cpuprofile.Other: &c.Other,
	}
}

func storeWork(w pgstat.Work) activity {
	a := activity{
		Database: w.Database, Role: w.Role, Application: w.Application, Address: w.Address,
		Statement: w.Statement, Kind: w.Kind, Idle: w.Idle, Wait: storeWait(w.Wait), Estimated: w.Estimated,
	}
	for cause, percent := range a.Causes.each() {
		*percent = uint8(math.Round(100 * w.Causes[cause]))
	}
	return a
}

func loadWork(a activity) pgstat.Work {
	w := pgstat.Work{
		Database: a.Database, Client: pgstat.Client{Role: a.Role, Application: a.Application, Address: a.Address},
		Statement: a.Statement, Kind: a.Kind, Idle: a.Idle, Wait: loadWait(a.Wait), Estimated: a.Estimated,
	}
	for cause, percent := range a.Causes.each() {
		w.Causes[cause] = float64(*percent) / 100
	}
	return w
}

func storeLockWait(w pgstat.LockWait) lockWait {
	return lockWait{
		PID: w.PID, Since: toSecond(w.Since), Blockers: head(w.Blockers, mostOfAny), Catalog: w.Catalog, WhyUnknown: w.WhyUnknown.Error(),
	}
}

func loadLockWait(w lockWait) pgstat.LockWait {
	return pgstat.LockWait{PID: w.PID, Since: w.Since, Blockers: w.Blockers, Catalog: w.Catalog, WhyUnknown: loadReason(w.WhyUnknown)}
}

func storeCatalog(c pgstat.Catalog) catalog {
	return catalog{
		Name: c.Name, HeapBytes: c.HeapBytes, Bytes: c.Bytes, DeadRows: c.DeadRows, Growth: storeRate(c.Growth), Vacuumed: toSecond(c.Vacuumed),
	}
}

func loadCatalog(c catalog) pgstat.Catalog {
	return pgstat.Catalog{
		Name: c.Name, HeapBytes: c.HeapBytes, Bytes: c.Bytes, DeadRows: c.DeadRows, Growth: pgstat.Rate(c.Growth), Vacuumed: c.Vacuumed,
	}
}

func storeFinding(f diagnose.Finding) finding {
	stored := finding{
		ID: f.ID, Database: f.Database, Severity: slices.Index(severities, f.Severity), Summary: f.Summary, Cost: f.Cost, Risk: f.Risk,
		Evidence: head(f.Evidence, mostOfAny), Statements: f.Statements, Remedy: f.Remedy.String(), Fixable: f.Fixable,
		Estimated: f.Estimated, Who: list(storeCulprit, mostOfAny)(f.Who), Cause: f.Cause, Platform: f.Platform,
	}
	if f.Impact != nil {
		stored.IsCost, stored.Impact = true, toPercent(*f.Impact)
	}
	if f.Gain != nil {
		stored.HasGain, stored.GainLow, stored.GainHigh = true, toPercent(f.Gain.Low), toPercent(f.Gain.High)
	}
	return stored
}

func loadFinding(f finding) diagnose.Finding {
	loaded := diagnose.Finding{
		ID: f.ID, Database: f.Database, Severity: nearest(severities, f.Severity), Summary: f.Summary, Cost: f.Cost, Risk: f.Risk,
		Evidence: f.Evidence, Statements: f.Statements, Remedy: loadRemedy(f.Remedy), Fixable: f.Fixable,
		Estimated: f.Estimated, Who: all(loadCulprit)(f.Who), Cause: f.Cause, Platform: f.Platform,
	}
	if f.IsCost {
		loaded.Impact = &f.Impact
	}
	if f.HasGain {
		loaded.Gain = &pgstat.Gain{Low: f.GainLow, High: f.GainHigh}
	}
	return loaded
}

func storeCulprit(c diagnose.Culprit) culprit {
	return culprit{c.Role, c.Application, c.Address, c.Amount, c.Sessions, c.PIDs, toPercent(c.Share)}
}

func loadCulprit(c culprit) diagnose.Culprit {
	client := pgstat.Client{Role: c.Role, Application: c.Application, Address: c.Address}
	return diagnose.Culprit{Client: client, Sessions: c.Sessions, PIDs: c.PIDs, Share: c.Share, Amount: c.Amount}
}

// loadRemedy reads format 1, in which lines of sentences alternate with lines to paste.
func loadRemedy(stored string) (remedy advice.Remedy) {
	for lines := range slices.Chunk(strings.Split(stored, "\n"), 2) {
		sentences, vendor := strings.SplitAfter(lines[0], ". "), strings.HasPrefix(lines[0], advice.VendorHeading)
		for i, sentence := range sentences {
			part := advice.Part{Words: strings.TrimSuffix(sentence, " "), Vendor: vendor}
			if i == len(sentences)-1 && len(lines) == 2 {
				part.Paste = lines[1]
			}
			if part.Words != "" || part.Paste != "" {
				remedy = append(remedy, part)
			}
		}
	}
	return remedy
}

// list makes a converter of lists, which keeps only so many entries.
func list[A, B any](convert func(A) B, most int) func([]A) []B {
	return func(from []A) []B {
		from = head(from, most)
		to := slices.Grow([]B(nil), len(from))
		for _, entry := range from {
			to = append(to, convert(entry))
		}
		return to
	}
}

func all[A, B any](convert func(A) B) func([]A) []B { return list(convert, math.MaxInt) }

func head[T any](list []T, n int) []T { return list[:min(len(list), n)] }

func unchanged[T any](value T) T { return value }

// nearest also takes an index that a later version has added.
func nearest[T any](values []T, index int) T { return values[max(0, min(index, len(values)-1))] }

func toSecond(t time.Time) time.Time { return t.Truncate(time.Second) }

func toPercent(share float64) float64 { return math.Round(100*share) / 100 }

// rounded keeps about three figures.
func rounded(x float64) float64 {
	const dropped = 40 // of the mantissa's 52 bits
	return math.Float64frombits((math.Float64bits(x) + 1<<(dropped-1)) >> dropped << dropped)
}
