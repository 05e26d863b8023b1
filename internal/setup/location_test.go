package setup

import (
	"testing"

	"github.com/pgtempest/pgtempest/internal/host/mounts"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

func observedIn(dataDir string, volumes ...string) *Observed {
	o := &Observed{Server: Server{Version: 150004}, Host: Host{Mounts: mounts.Table{{Mountpoint: "/"}}}}
	o.Process.DataDir = dataDir
	for _, volume := range volumes {
		o.Mounts = append(o.Mounts, mounts.Table{{Mountpoint: volume}}...)
	}
	return o
}

func TestDefaultLocation(t *testing.T) {
	for _, c := range []struct{ dataDir, volume, want string }{
		{"/var/lib/postgresql/15/main", "/", "/var/lib/postgresql/temp_ram_main"},
		{"/var/lib/postgresql/15/main", "/var/lib/postgresql", "/var/lib/postgresql/temp_ram_main"},
		{"/var/lib/postgresql/15/main", "/var/lib/postgresql/15", "/var/lib/postgresql/15/temp_ram_main"},
		{"/var/lib/pgpro/1c-15/data", "/", "/var/lib/pgpro/temp_ram_data"},
		{"/srv/pg15/erp/data", "/", "/srv/temp_ram_data"},
		{"/srv/disk150/data", "/", "/srv/disk150/temp_ram_data"},
		{"/pgdata/15", "/", "/pgdata/temp_ram_15"},
		{"/srv/temp", "/", "/srv/pg_temp_ram_temp"},
		{"/data", "/data", "/temp_ram_data"},
	} {
		if got := observedIn(c.dataDir, c.volume).DefaultLocation(DefaultName); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOnlyAnOldDefaultIsMoved(t *testing.T) {
	for location, want := range map[string]bool{
		"/var/lib/postgresql/13/temp_ram_main": true,
		"/var/lib/postgresql/15/temp_ram_main": false,
		"/var/lib/postgresql/temp_ram_main":    false,
		"/var/lib/postgresql/13/chosen":        false,
		"/mnt/13/temp_ram_main":                false,
	} {
		p := Place{Observed: observedIn("/var/lib/postgresql/15/main"), Location: location, Stored: &state.Setup{OwnedFrom: location}}
		if got := p.InOldVersionsDirectory(); got != want {
			t.Errorf("%s: got %t", location, got)
		}
	}
}
