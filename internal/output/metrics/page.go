package metrics

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/plain"
)

// A page is Prometheus's text format. The client library would write it too,
// but linking that adds 2 MB to the resident size of every command.
type page struct{ bytes.Buffer }

// A family writes the samples of one metric, and its heading before the first.
type family struct {
	page       *page
	name, help string
	labels     []string
	begun      bool
}

const prefix = "pgtempest_"

func (p *page) family(name, help string, labels ...string) *family {
	return &family{page: p, name: prefix + name, help: help, labels: labels}
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// set writes a sample, given a value for each of the family's labels.
func (f *family) set(value float64, labels ...string) {
	if !f.begun {
		kind := "gauge"
		if strings.HasSuffix(f.name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(f.page, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", f.name, f.help, kind)
		f.begun = true
	}
	pairs := make([]string, len(labels))
	for i, label := range labels {
		pairs[i] = f.labels[i] + `="` + labelEscaper.Replace(plain.Line(label)) + `"`
	}
	f.page.WriteString(f.name)
	if len(pairs) > 0 {
		f.page.WriteString("{" + strings.Join(pairs, ",") + "}")
	}
	f.page.WriteString(" " + strconv.FormatFloat(value, 'f', -1, 64) + "\n")
}

func (f *family) count(value int64, labels ...string) { f.set(float64(value), labels...) }

func (f *family) flag(value bool, labels ...string) {
	if value {
		f.set(1, labels...)
	} else {
		f.set(0, labels...)
	}
}
