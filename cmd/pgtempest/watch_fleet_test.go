package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// A prometheus is the address of a real one.
type prometheus string

func startPrometheus(t *testing.T, targets ...string) prometheus {
	_, err := exec.LookPath("prometheus")
	pgtest.Need(t, err == nil, "prometheus")
	dir := t.TempDir()
	rules, err := filepath.Abs("../../packaging/prometheus/alerts.yml")
	pgtest.Must(t, err)
	pgtest.Must(t, os.WriteFile(dir+"/config.yml", fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs: [{job_name: pgtempest, static_configs: [{targets: ["%s"]}]}]
`, rules, strings.Join(targets, `", "`)), 0o600))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	free.Close()
	startDaemon(t, exec.Command("prometheus", "--config.file", dir+"/config.yml", "--storage.tsdb.path", dir+"/data",
		"--web.listen-address", free.Addr().String(), "--log.level", "warn"))
	return prometheus(free.Addr().String())
}

// awaitInstances waits until a query has results for these instances and no others.
func (p prometheus) awaitInstances(t *testing.T, query string, want ...string) {
	t.Helper()
	pgtest.Eventually(t, func() error {
		body, err := httpGet(fmt.Sprintf("http://%s/api/v1/query?query=%s", p, url.QueryEscape(query)))
		if err != nil {
			return err
		}
		var answer struct {
			Data struct {
				Result []struct{ Metric struct{ Instance string } }
			}
		}
		_ = json.Unmarshal([]byte(body), &answer)
		var got []string
		for _, series := range answer.Data.Result {
			got = append(got, series.Metric.Instance)
		}
		if slices.Sort(got); !slices.Equal(slices.Compact(got), slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("%s gave %s, not %v", query, body, want)
		}
		return nil
	})
}

func TestPrometheusWatchesAFleetOfTwo(t *testing.T) {
	t.Parallel()
	var clusters []*pgtest.Cluster
	var watches []*daemon
	var targets []string
	for range 2 {
		c, _ := watchedCluster(t)
		watch := startDaemon(t, c.Pgtempest("watch", "--grow-to", "16M", "--listen", "0"))
		clusters, watches, targets = append(clusters, c), append(watches, watch), append(targets, watch.metricsAddress())
	}
	p := startPrometheus(t, targets...)
	hoarder := clusters[1].App()
	pgtest.Must(t, holdMiB(hoarder, 1))
	watches[1].suspend() // or it may cancel this as a runaway, before the disk is full enough for the alert
	if err := holdMiB(hoarder, 20); err == nil {
		t.Fatal("the RAM disk did not fill")
	}
	pgtest.Must(t, watches[1].cmd.Process.Signal(syscall.SIGCONT))
	p.awaitInstances(t, `pgtempest_up == 1`, targets...)
	p.awaitInstances(t, `ALERTS{alertname="PgtempestRAMDiskFull", alertstate="firing", database="erp"}`, targets[1])

	content, err := os.ReadFile("../../packaging/grafana/dashboard.json")
	pgtest.Must(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	pgtest.Must(t, json.Unmarshal(content, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			p.awaitInstances(t, strings.ReplaceAll(target.Expr, "$instance", targets[1]), targets[1])
		}
	}
	if len(dashboard.Panels) == 0 {
		t.Error("the dashboard has no panels")
	}
}
