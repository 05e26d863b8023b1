//go:build scene

package scene

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/bench"
	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

const pooledScript = `\if :fresh
CREATE TEMP TABLE t (id int PRIMARY KEY, name text, note text);
\set fresh 0
\endif
TRUNCATE t;
INSERT INTO t SELECT g, md5(g::text), 'note' FROM generate_series(1, 100) g;
ANALYZE t;
SELECT count(*) FROM t;
`

// BenchmarkRealGain sets what bench foretells beside what pgbench then gains from a real setup.
func BenchmarkRealGain(b *testing.B) {
	const runs = 3
	for _, fileSystem := range []string{"ext4", "xfs"} {
		b.Run(fileSystem, func(b *testing.B) {
			c := startOn(b, fileSystem)
			run := func(args ...string) string {
				result := pgtest.Finish(b, c.Pgtempest(args...))
				if result.Code != 0 {
					b.Fatalf("%s: %+v", args, result)
				}
				return result.Stdout
			}
			var foretold, measured []float64
			for range runs {
				var report bench.Report
				pgtest.Must(b, json.Unmarshal([]byte(run("bench", "--only", "pooled", "--yes", "--json")), &report))
				onDisk := pooledRate(b, c)
				run("setup", "--size", "256M", "--yes")
				foretold, measured = append(foretold, report.Workloads[0].Ratio), append(measured, pooledRate(b, c)/onDisk)
				run("undo", "--yes")
			}
			fmt.Printf("\n| %s | bench %.2f | pgbench %.2f | median %.2f |\n", fileSystem, foretold, measured, slices.Sorted(slices.Values(measured))[runs/2])
		})
	}
}

// startOn puts the data directory on a new file system, with room beside it for the cluster of bench.
func startOn(b *testing.B, fileSystem string) *pgtest.Cluster {
	c := pgtest.Empty(b, pgtest.BinDir(b))
	image := c.Folder.Path + "/disk.img"
	for _, command := range [][]string{
		{"truncate", "-s", "8G", image}, {"mkfs." + fileSystem, "-q", image}, {"mount", "-n", "-o", "loop", image, c.Home}, {"chown", fmt.Sprint(c.UID), c.Home},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			b.Fatalf("%s: %v\n%s", command[0], err, output)
		}
	}
	pgtest.Must(b, c.Init(b.Context()))
	c.Up()
	c.Connect("postgres", pgtest.Superuser).Exec("CREATE ROLE "+pgtest.App+" LOGIN", "CREATE DATABASE "+pgtest.Database)
	return c
}

func pooledRate(b *testing.B, c *pgtest.Cluster) float64 {
	admin := c.Admin()
	admin.Exec("VACUUM", "CHECKPOINT")
	admin.Close()
	pgbench := c.Command(b.Context(), "pgbench", "-n", "-f", "-", "-D", "fresh=1", "-c", "4", "-j", "4", "-T", "10", "-U", pgtest.App, pgtest.Database)
	pgbench.Stdin = strings.NewReader(pooledScript)
	output, err := pgbench.CombinedOutput()
	match := regexp.MustCompile(`tps = ([\d.]+) \((?:without|excluding)`).FindSubmatch(output)
	if err != nil || match == nil {
		b.Fatalf("pgbench: %v\n%s", err, output)
	}
	rate, err := strconv.ParseFloat(string(match[1]), 64)
	pgtest.Must(b, err)
	return rate
}
