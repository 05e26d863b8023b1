//go:build boot

package boot

import (
	"fmt"
	"testing"
)

// A layout is where a server's packages put things.
type layout struct{ unit, dataDir, socketDir string }

var debian = layout{"postgresql@15-main.service", "/var/lib/postgresql/15/main", "/var/run/postgresql"}

// An imitation is Debian's own PostgreSQL, laid out and started as another vendor's packages do it.
type imitation struct {
	layout
	name     string
	prepare  string // makes the directories above the data directory
	command  string // of the unit
	sockets  string
	location string // that setup should choose
}

var imitations = []imitation{
	{
		name:     "PGDG",
		layout:   layout{"postgresql-15.service", "/var/lib/pgsql/15/data", "/tmp"},
		prepare:  "install -d -o postgres -g postgres -m 700 /var/lib/pgsql /var/lib/pgsql/15",
		command:  "/usr/pgsql-15/bin/postmaster -D /var/lib/pgsql/15/data/",
		sockets:  "/run/postgresql, /tmp",
		location: "/var/lib/pgsql/temp_ram_data",
	},
	{
		name:     "PostgresPro",
		layout:   layout{"postgrespro-1c-15.service", "/var/lib/pgpro/1c-15/data", "/tmp"},
		prepare:  "mkdir -p /var/lib/pgpro/1c-15; rm -r /run/postgresql /usr/lib/tmpfiles.d/postgresql*.conf",
		command:  "/opt/pgpro/1c-15/bin/postgres -D /var/lib/pgpro/1c-15/data",
		sockets:  "/tmp",
		location: "/var/lib/pgpro/temp_ram_data",
	},
}

func TestLayouts(t *testing.T) {
	for _, vendor := range imitations {
		t.Run(vendor.name, func(t *testing.T) {
			g := newGuest(t, "")
			_ = g.chapter(t, "the server is found, stopped and running", vendor.isFound) &&
				g.chapter(t, "a default setup", vendor.isSetUp) &&
				g.chapter(t, "a reboot", followsAcrossReboot) &&
				g.chapter(t, "the service reaches the server", reachesTheServer) &&
				g.chapter(t, "undo", vendor.isUndone)
		})
	}
}

// install moves Debian's cluster, since initdb is slow under emulation, and leaves it stopped.
func (v imitation) install(t *testing.T, g *guest) {
	g.run(t, "systemctl stop $unit; systemctl disable --now postgresql.service")
	g.layout = v.layout
	g.run(t, v.prepare+fmt.Sprintf(`
		set -- %s; bin=$(dirname $1)
		mkdir -p $bin; cp -a /usr/lib/postgresql/15/bin/. $bin; ln -s /usr/lib/postgresql/15/lib $bin/..
		mv %s $data; mv /etc/postgresql/15/main/pg_*.conf $data
		rm -r /etc/postgresql /var/lib/postgresql $data/postmaster.opts
		printf '%%s\n' "unix_socket_directories = '%s'" 'logging_collector = on' >$data/postgresql.conf
		printf '%%s\n' [Unit] After=network.target [Service] Type=notify User=postgres Group=postgres OOMScoreAdjust=-1000 \
			"ExecStart=$*" KillMode=mixed KillSignal=SIGINT TimeoutSec=300 [Install] WantedBy=multi-user.target >/lib/systemd/system/$unit
		systemctl enable $unit`, v.command, debian.dataDir, v.sockets))
}

func (v imitation) isFound(t *testing.T, g *guest) {
	v.install(t, g)
	g.run(t, "pgtempest watch --disable --dry-run") // which fails unless it finds one server, with no connection
	g.run(t, "systemctl start $unit")
	holdTempTable(t, g)
	g.says(t, "pgtempest status --json", 0, `"database": "erp"`, `"files_on_disk": 1,`)
	t.Log(g.run(t, "pgtempest doctor"))
}

func (v imitation) isSetUp(t *testing.T, g *guest) {
	setupInstallsService(t, g)
	g.want(t, "echo "+location, v.location)
	g.says(t, "cat /etc/fstab", 0, "x-systemd.before="+v.unit)
	g.run(t, "pgtempest watch --enable --listen 9792 --yes")
}

// reachesTheServer would fail if the unit had a /tmp of its own.
func reachesTheServer(t *testing.T, g *guest) {
	g.await(t, `bash -c 'exec 3<>/dev/tcp/127.0.0.1/9792; printf "GET /metrics HTTP/1.0\r\n\r\n" >&3; cat <&3' >/tmp/metrics &&
		[ $(grep -cE '^pgtempest_(up 1|history_recording 1|ram_disk_ceiling_bytes.*erp)' /tmp/metrics) = 3 ]`)
}

func (v imitation) isUndone(t *testing.T, g *guest) {
	undoRemovesService(t, g)
	g.want(t, "cat /etc/fstab", stockFstab)
	g.want(t, "test -e "+v.location+" || echo gone", "gone")
}
