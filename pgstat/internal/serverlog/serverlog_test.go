package serverlog

import (
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/pgstat"
)

func TestParse(t *testing.T) {
	const stamp, full = "2026-03-01 10:00:00.123 MSK ", `could not write to file "base/pgsql_tmp/pgsql_tmp77.0": No space left on device`
	const lastLine = "\n2026-03-01 10:02:00.500 MSK [1] LOG:  checkpoint starting: time\n"
	written := time.Date(2026, 3, 1, 7, 2, 0, 0, time.UTC)
	failure := func(limit pgstat.TempLimit, oid uint32) *Failure {
		return &Failure{pgstat.TempFailure{At: written.Add(-2 * time.Minute), Limit: limit, PID: 77}, oid}
	}
	named := failure(pgstat.SpillDisk, 0)
	named.Role, named.Database, named.Statement = "app", "erp", "SELECT '?' ORDER BY N"
	for text, want := range map[string]*Failure{
		stamp + "[77] app@erp ERROR:  " + full + "\n" + stamp + "[77] app@erp STATEMENT:  SELECT 'secret'\n\tORDER BY 1": named,

		stamp + `[77] ERROR:  53400: temporary file size exceeds "temp_file_limit" (5120kB)`:         failure(pgstat.TempFileLimit, 0),
		stamp + `[77] ОШИБКА:  размер временного файла превышает предел temp_file_limit (5120 КБ)`:   failure(pgstat.TempFileLimit, 0),
		stamp + `[77] ERROR:  could not extend file "base/16384/t3_16400": No space left on device`:  failure(pgstat.TableDisk, 16384),
		stamp + `[77] ERROR:  no empty local buffer available`:                                       failure(pgstat.TempBuffersLimit, 0),
		stamp + `,"app","erp",77,"[local]",1.2,3,"SELECT",x,3/4,0,ERROR,53100,"` + full + `"`:        failure(pgstat.SpillDisk, 0),
		`{"timestamp":"` + stamp + `","pid":77,"error_severity":"ERROR","message":"` + full + `"}`:   failure(pgstat.SpillDisk, 0),
		stamp + `[77] ERROR:  could not extend file "base/16384/16400": No space left on device`:     nil,
		stamp + `[77] LOG:  statement: SELECT 'ERROR:  ` + full + `'`:                                nil,
		stamp + `[77] ERROR:  syntax error at or near "temporary file size exceeds temp_file_limit"`: nil,
	} {
		got := parse([]byte(text+lastLine), written, false)
		if want == nil && len(got) > 0 || want != nil && (len(got) != 1 || got[0] != *want) {
			t.Errorf("%s:\ngot %+v, want %+v", text, got, want)
		}
	}
}
