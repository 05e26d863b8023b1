package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/pgstat"
)

func (p *Period) verdict(d *Document, troubles []*trouble, extras Extras) []block {
	var standing, ended bullets
	for _, f := range extras.NowFindings {
		if p.covers(f.Database) && len(standing) < mostTroubles {
			standing = append(standing, headline(f.Severity, f.Database, f.Summary)+".")
			d.severity = max(d.severity, f.Severity)
		}
	}
	for _, t := range head(troubles, mostTroubles) {
		if slices.ContainsFunc(extras.NowFindings, func(f diagnose.Finding) bool { return f.Title() == t.Title() }) {
			continue
		}
		ended = append(ended, fmt.Sprintf("%s. This was first seen at %s, and seen for %s in all.",
			headline(t.Severity, t.Database, t.Summary), p.clock(t.spells[0].from), units.Duration(t.length())))
		if extras.Now == nil {
			d.severity = max(d.severity, t.Severity)
		}
	}
	var blocks []block
	switch {
	case extras.Now != nil:
		blocks = verdictNow(extras.Now, standing)
		if len(ended) > 0 {
			blocks = append(blocks, paragraph("Earlier, and gone now:"), ended)
		}
	case len(ended) > 0:
		blocks = []block{paragraph(units.Plural(int64(len(troubles)), "finding") + " in this time, the worst first:"), ended}
	default:
		blocks = []block{paragraph("No finding was recorded in this time. A recording does not say what could not be checked.")}
	}
	if whole := p.to.Sub(p.from); p.recorded < whole-longestGap {
		blocks = append(blocks, paragraph(fmt.Sprintf("Only %s of the %s were recorded.", units.Duration(p.recorded), units.Duration(whole))))
	}
	return blocks
}

func verdictNow(now *pgstat.Snapshot, standing bullets) (blocks []block) {
	unchecked := diagnose.GroupByReason(diagnose.Unchecked(*now))
	switch {
	case now.Server.Missing != nil:
		blocks = []block{paragraph("The server does not answer: " + now.Server.Missing.Text + ".")}
	case len(standing) > 0:
		blocks = []block{paragraph(units.Plural(int64(len(standing)), "finding") + " now, the worst first:")}
	case len(unchecked) > 0:
		blocks = []block{paragraph("Nothing is wrong now in what could be checked.")}
	default:
		blocks = []block{paragraph("Nothing is wrong now.")}
	}
	if len(standing) > 0 {
		blocks = append(blocks, standing)
	}
	for _, group := range unchecked {
		blocks = append(blocks, paragraph(fmt.Sprintf("Not checked: %s (%s).", strings.Join(group.IDs, ", "), group.Reason)))
	}
	return blocks
}
