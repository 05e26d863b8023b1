package report

import (
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/advice"
)

// A sentence is a piece of advice, with all the databases that it is for.
type sentence struct {
	advice.Part          // as it is for the first of them
	general     string   // its words for any database
	databases   []string // "" is the whole server
}

// adviceFor says each sentence once, under the first finding that has it.
func adviceFor(troubles []trouble) (blocks []block) {
	var ids []string
	var all []*sentence
	byID := map[string][]*sentence{}
	for _, t := range troubles {
		for _, part := range sentencesOf(t.Finding) {
			general := strings.ReplaceAll(part.Words, advice.DatabaseFlag(t.Database), advice.DatabaseFlag("NAME"))
			if t.Database == "" {
				general = part.Words
			}
			i := slices.IndexFunc(all, func(s *sentence) bool { return s.general == general && s.Paste == part.Paste })
			if i < 0 {
				if byID[t.ID] == nil {
					ids = append(ids, t.ID)
				}
				i, all = len(all), append(all, &sentence{Part: part, general: general})
				byID[t.ID] = append(byID[t.ID], all[i])
			}
			if !slices.Contains(all[i].databases, t.Database) {
				all[i].databases = append(all[i].databases, t.Database)
			}
		}
	}
	for _, id := range ids {
		blocks = append(append(blocks, heading(id)), paragraphs(byID[id])...)
	}
	return blocks
}

func sentencesOf(f diagnose.Finding) (parts []advice.Part) {
	for _, paragraph := range f.Remedy.Paragraphs() {
		if paragraph.Vendor { // it stays whole, with its heading
			parts = append(parts, paragraph)
			continue
		}
		for words := range strings.SplitAfterSeq(paragraph.Words, ". ") {
			parts = append(parts, advice.Part{Words: strings.TrimSpace(words)})
		}
		parts[len(parts)-1].Paste = paragraph.Paste
	}
	if f.Risk != "" {
		parts = append(parts, advice.Part{Words: "Take care: " + f.Risk})
	}
	return parts
}

// paragraphs joins the sentences that are for the same databases.
func paragraphs(sentences []*sentence) (blocks []block) {
	for len(sentences) > 0 {
		databases := sentences[0].databases
		same := func(s *sentence) bool { return slices.Equal(s.databases, databases) }
		where := diagnose.NameDatabases(databases)
		if slices.Contains(databases, "") {
			where = "the whole cluster"
		}
		remedy := advice.Remedy{advice.Part{Words: "In " + where + ":", Vendor: sentences[0].Vendor}}
		for _, s := range sentences {
			if len(s.databases) > 1 {
				s.Words = s.general
			}
			if same(s) {
				remedy = append(remedy, s.Part)
			}
		}
		for _, part := range remedy.Paragraphs() {
			if blocks = append(blocks, paragraph(part.Words)); part.Paste != "" {
				blocks = append(blocks, code{part.Paste})
			}
		}
		sentences = slices.DeleteFunc(sentences, same)
	}
	return blocks
}
