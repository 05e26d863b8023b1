package report

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/output/profile"
	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

// applicationFindings are those whose remedy is in the application's code or in its pool.
var applicationFindings = []string{
	diagnose.ChurnPattern, diagnose.TempTableNeglected, diagnose.WALFlushWaits, diagnose.LockManagerWaits, diagnose.IdlePoolCost,
	diagnose.BackendMemory, diagnose.TempTableAge,
}

func head[T any](list []T, n int) []T { return list[:min(len(list), n)] }

func (t *trouble) heading() heading { return heading(t.Summary + inDatabase(t.Database)) }

func applicationAdvice(troubles []*trouble) (blocks []block) {
	for _, t := range head(troubles, mostTroubles) {
		if !slices.Contains(applicationFindings, t.ID) {
			continue
		}
		blocks = append(blocks, t.heading(), bullets(head(t.Evidence, 1)), paragraph("Why it matters: "+t.Cost))
		if len(t.Statements) > 0 {
			blocks = append(blocks, paragraph("The statements ("+valuesTakenOut+"):"), code(t.Statements))
		}
		blocks = append(blocks, paragraph("The change: "+t.Remedy.WithoutCommands().String()), paragraph("Take care: "+t.Risk))
	}
	return blocks
}

func (p *Period) timeline() []block {
	events := p.Timeline()
	all := len(events)
	if all > mostEvents {
		events = slices.DeleteFunc(events, func(e Event) bool { return e.minor })
	}
	t := table{titles: []string{"Time", "What happened"}}
	for _, e := range head(events, mostEvents) {
		t.rows = append(t.rows, []string{p.clock(e.At), e.Text})
	}
	switch {
	case all == 0 || p.recorded == 0 && len(p.events) == 0:
		return nil
	case len(t.rows) < all:
		return []block{t, paragraph(units.Plural(int64(all-len(t.rows)), "more line") + " did not fit. A report of a shorter time has them.")}
	}
	return []block{t}
}

func (p *Period) plots() (blocks []block) {
	for i, c := range charts {
		highest := 0.0
		for _, peak := range p.peaks[i] {
			highest = higher(highest, peak)
		}
		if c.format(highest) != c.format(0) && p.recorded > 0 {
			blocks = append(blocks, plot{c, p.peaks[i], highest})
		}
	}
	if blocks == nil {
		return nil
	}
	return append([]block{paragraph("Each column shows the highest value of its time. A gap means that the value is unknown.")}, blocks...)
}

func orUnknown(peak float64, format func(float64) string) string {
	if peak < 0 {
		return "unknown"
	}
	return format(peak)
}

func (p *Period) responsible(troubles []*trouble) []block {
	databases := table{titles: []string{"Database", "Churn/s", "Temp files", "Their size", "Catalogs"}, numbers: 4}
	for _, d := range slices.SortedFunc(maps.Values(p.databases), func(a, b *database) int {
		return cmp.Or(cmp.Compare(b.churn, a.churn), cmp.Compare(b.bytes, a.bytes), cmp.Compare(b.catalogs, a.catalogs),
			cmp.Compare(a.name, b.name))
	}) {
		databases.add(d.name, orUnknown(d.churn, count), orUnknown(d.files, count), orUnknown(d.bytes, size), orUnknown(d.catalogs, size))
	}
	applications := table{titles: []string{"Application", "Role", "Database", "Sessions", "Churn/s", "Temp tables"}, numbers: 3}
	for _, a := range slices.SortedFunc(maps.Values(p.applications), func(a, b *application) int {
		return cmp.Or(cmp.Compare(b.churn, a.churn), cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.name, b.name),
			cmp.Compare(a.database, b.database))
	}) {
		applications.add(cmp.Or(a.name, "(no name)"), a.role, a.database, count(a.sessions), orUnknown(a.churn, count), size(a.bytes))
	}
	blocks := []block{paragraph("Each figure is the highest that was seen. A recording has only the busiest databases and sessions.")}
	for _, t := range []table{databases, applications} {
		if len(t.rows) > 0 {
			blocks = append(blocks, t)
		}
	}
	quoted := false
	for _, t := range head(troubles, mostTroubles) {
		if len(t.Statements) > 0 && t.ID != diagnose.BlockedSessions {
			blocks = append(blocks, paragraph("Statements behind "+t.Title()+" ("+valuesTakenOut+"):"), code(t.Statements))
			quoted = true
		}
	}
	if !quoted && len(troubles) > 0 && p.recorded > 0 {
		blocks = append(blocks, paragraph("No statement is quoted. None was caught, or the recording was made without statements."))
	}
	return blocks
}

func (t *table) add(cells ...string) {
	if len(t.rows) < mostRows {
		t.rows = append(t.rows, cells)
	}
}

func blockers(troubles []*trouble) (blocks []block) {
	for _, t := range head(troubles, mostTroubles) {
		if t.ID == diagnose.BlockedSessions || t.ID == diagnose.VacuumHeldBack {
			blocks = append(blocks, t.heading(), bullets(t.Evidence))
			if len(t.Statements) > 0 {
				blocks = append(blocks, code(t.Statements))
			}
		}
	}
	return blocks
}

func (p *Period) cpu(extras Extras) []block {
	for _, taken := range slices.Backward(extras.Ledger.Profiles) {
		if taken.At.Before(p.from) || taken.At.After(p.to) {
			continue
		}
		t := table{titles: []string{"Work", "Share", "What removes it"}}
		for _, cause := range taken.Causes {
			t.add(cause.Name, profile.Percent(cause.Share), cause.Remark)
		}
		return []block{paragraph("Sampled at " + p.clock(taken.At) + ". " + taken.Summary), t}
	}
	return []block{paragraph("This is not known: " + cmp.Or(extras.WhyNoProfile, "nobody took a profile in the console in this time") + ".")}
}

func (p *Period) beforeAndAfter(ledger proof.Ledger) []block {
	if len(p.last.RAMDisks.Value) == 0 {
		return nil
	}
	c := ledger.Compare(&p.last)
	t := table{titles: []string{"Cost", "On disk", "In RAM", "Change"}, numbers: 3}
	for _, row := range c.Rows {
		t.add(row.Name, row.OnDisk, row.InRAM, row.Change)
	}
	return []block{t, paragraph(strings.Join(c.Notes, " ") + " They cover all the time that was watched, not only that of this report.")}
}

func details(troubles []*trouble) (blocks []block) {
	for _, t := range head(troubles, mostTroubles) {
		blocks = append(blocks, heading(severityWord(t.Severity)+": "+t.Title()), paragraph(t.Summary+". "+t.Cost), bullets(t.Evidence))
		label := "Remedy: "
		for _, part := range t.Remedy.Paragraphs() {
			blocks, label = append(blocks, paragraph(label+part.Words)), ""
			if part.Paste != "" {
				blocks = append(blocks, code{part.Paste})
			}
		}
		blocks = append(blocks, paragraph("Its risk: "+t.Risk))
	}
	if more := len(troubles) - mostTroubles; more > 0 {
		blocks = append(blocks, paragraph(units.Plural(int64(more), "lesser finding")+" did not fit."))
	}
	return blocks
}

var glossary = bullets{
	"Relation: a table or an index. A temp table with a primary key and a text column is four relations, each with files of its own.",
	"Churn: the temp relations that are created or truncated each second. Each one costs work in the file system and in the catalogs.",
	"Catalogs: the tables in which PostgreSQL lists all tables and columns. Churn fills them with dead rows, which slows every session.",
	"RAM disk: a file system in memory (tmpfs) for temp tables. It saves the file system's work, but not that in the catalogs.",
	"pid: the process number of one connection to the server.",
	"pgtempest: the monitor that wrote this report. The database's operator can run the commands that begin with this word.",
}
