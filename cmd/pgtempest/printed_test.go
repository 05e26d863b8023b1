package main

import (
	"testing"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/units"
)

func TestEveryCommandOfARemedyParses(t *testing.T) {
	for job := range advice.Jobs {
		for _, database := range []string{"", "erp", "-x", "o'k $1", "Склад  2\x1b"} {
			line := advice.Command{Job: job, Finding: diagnose.CatalogBloat, Database: database, PID: 7, Size: units.GiB}.Line()
			cmd, err := parseLine(line)
			if err != nil || !cmd.HasParent() {
				t.Fatalf("%s: %v", line, err)
			}
			got := cmd.Flag("dbname").Value.String()
			if job <= advice.Resize && got != database {
				t.Errorf("%s names database %q", line, got)
			}
		}
	}
}
