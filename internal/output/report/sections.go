package report

import (
	"cmp"
	"slices"

	"github.com/pgtempest/pgtempest/internal/output/proof"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func share(x float64) string {
	if x < 0.01 {
		return "<1%"
	}
	return units.Percent(x)
}

func (p *Period) ranking(troubles []trouble) []block {
	t := table{titles: []string{"Server time", "Database", "Finding", "What was seen"}, numbers: 1}
	var note string
	for _, f := range troubles {
		if f.slight() || len(t.rows) == mostRows {
			continue
		}
		impact, id := severityWord(f.Severity), f.ID
		if f.Impact != nil {
			impact = share(*f.Impact)
		}
		if f.Cause != "" {
			id, note = "> "+id, "> marks a symptom. Its share is mostly within that of its cause. "
		}
		t.add(impact, cmp.Or(f.Database, "all"), id, f.Summary+". Seen "+p.seen(&f)+".")
	}
	if more := len(troubles) - len(t.rows); more > 0 {
		note += "Not in this table: " + units.Plural(int64(more), "lesser finding") + "."
	}
	return t.blocks(note)
}

func (p *Period) proof(changes []proof.Row) []block {
	t := table{titles: []string{"Database", "Change", "Verdict", "Cost of the same work, and why"}}
	for _, r := range changes {
		why := r.Cost() + ". " + r.Reason + " The change was made at " + p.clock(r.At) + "."
		if !r.Undone.IsZero() {
			why += " It was undone at " + p.clock(r.Undone) + "."
		}
		if back := r.WayBack(); back != "" {
			why += " To take it back: " + back
		}
		t.add(r.Database, r.Change.Words(), r.Verdict.Words(), why)
	}
	return t.blocks("")
}

func (p *Period) spillers() []block {
	t := table{titles: []string{"Average", "Highest", "Database", "Client and statement"}, numbers: 2}
	for _, from := range p.spills.largest() {
		if rate := p.spills[from]; rate.highest >= 1 {
			t.add(size(rate.sum/p.seconds)+"/s", size(rate.highest)+"/s", cmp.Or(from.database, "unknown"), from.String())
		}
	}
	return t.blocks("These did not fit in memory, and went to temp files. A RAM disk does not help, because spills never go to it.")
}

func (s source) String() string {
	if s.Client == (pgstat.Client{}) && s.statement == "" {
		return "not caught"
	}
	return s.Client.String() + ": " + cmp.Or(s.statement, "no statement was caught")
}

func (p *Period) users() []block {
	spills := tally{}
	for from, rate := range p.spills {
		spills.add(source{database: from.database}, rate.sum, 1/p.seconds)
	}
	databases := table{titles: []string{"Server time", "Most busy sessions", "Spills", "Database"}, numbers: 3}
	for _, from := range p.databases.largest() {
		busy, spilled := p.databases[from], "none seen"
		if rate := spills[from]; rate != nil {
			spilled = size(rate.sum) + "/s"
		}
		databases.add(share(busy.sum/cmp.Or(p.serverTime, 1)), units.Figure(busy.highest), spilled, from.database)
	}
	work := table{titles: []string{"Server time", "Database", "Client and statement"}, numbers: 1}
	for _, from := range p.work.largest() {
		work.add(share(p.work[from].sum/cmp.Or(p.serverTime, 1)), from.database, from.String())
	}
	return append(databases.blocks(""), work.blocks("A recording has only the busiest databases and statements of each moment.")...)
}

func (p *Period) timeline() []block {
	events := p.Timeline()
	all := len(events)
	if p.recorded == 0 && len(p.events) == 0 {
		return nil
	}
	if all > mostEvents {
		events = slices.DeleteFunc(events, func(e Event) bool { return e.minor })
	}
	t := table{titles: []string{"Time", "What happened"}}
	for _, e := range head(events, mostEvents) {
		t.add(p.clock(e.At), e.Text)
	}
	if len(t.rows) < all {
		return []block{t, paragraph(units.Plural(int64(all-len(t.rows)), "more line") + " did not fit. A report of a shorter time has them.")}
	}
	return t.blocks("")
}

func details(troubles []trouble) (blocks []block) {
	for _, t := range head(troubles, mostTroubles) {
		blocks = append(blocks, heading(severityWord(t.Severity)+": "+t.Title()), paragraph(t.Summary+". "+t.Cost),
			bullets(slices.Concat(t.WhoLines(), t.Evidence)))
		if len(t.Statements) > 0 {
			blocks = append(blocks, code(t.Statements))
		}
	}
	if more := len(troubles) - mostTroubles; more > 0 {
		blocks = append(blocks, paragraph(units.Plural(int64(more), "lesser finding")+" did not fit. The JSON has them all."))
	}
	return blocks
}

func (p *Period) moreCharts() (blocks []block) {
	for i := 1; i < len(charts); i++ {
		blocks = append(blocks, p.plot(i)...)
	}
	return blocks
}

var glossary = bullets{
	"Server time: the average number of sessions that are running or waiting in a statement. A share is of all the time of this report.",
	"Charts: a column shows the highest moment of its time, and a gap means unknown. Server time and spills are averages of the last minute.",
	"Relation: a table or an index. A temp table with a primary key and a text column is four relations, each with files of its own.",
	"Churn: the temp relations that are created or truncated each second. Each one costs work in the file system and in the catalogs.",
	"Catalogs: the tables in which PostgreSQL lists all tables and columns. Churn fills them with dead rows, which slows every session.",
	"RAM disk: a file system in memory (tmpfs) for temp tables. It saves the file system's work, but not that in the catalogs.",
	"Statements have their values taken out: N stands for a number, and '?' for a text. A pid is the number of one connection.",
	"pgtempest: the monitor that wrote this report. The operator can run its commands. Where one has NAME, put a database there.",
}
