//go:build ha

package ha

import (
	"fmt"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// With primary_start_timeout at zero, Patroni answers a killed primary with a failover, and not with a restart.
func (n *node) patroniConfig() string {
	return fmt.Sprintf(`
scope: main
name: %[1]s
restapi: {listen: "127.0.0.1:%[2]d", connect_address: "127.0.0.1:%[2]d"}
etcd3: {host: "127.0.0.1:%[3]d"}
watchdog: {mode: "off"}
bootstrap:
  initdb: [data-checksums, no-sync, auth: trust, encoding: UTF8, locale: C, wal-segsize: "4"]
  dcs:
    ttl: 15
    loop_wait: 1
    retry_timeout: 7
    primary_start_timeout: 0
    maximum_lag_on_failover: 1073741824
    postgresql:
      use_pg_rewind: true
      recovery_conf: {restore_command: 'pgbackrest archive-get %%f "%%p"'}
      parameters:
        fsync: "off"
        shared_buffers: 16MB
        temp_buffers: 1MB
        wal_keep_size: 32MB
        min_wal_size: 8MB
        checkpoint_completion_target: 0
        wal_retrieve_retry_interval: 500ms
        archive_mode: "on"
        archive_command: pgbackrest archive-push %%p
postgresql:
  listen: "127.0.0.1:%[4]d"
  connect_address: "127.0.0.1:%[4]d"
  data_dir: %[5]s
  bin_dir: %[6]s
  pgpass: %[7]s/pgpass
  basebackup: {checkpoint: fast}
  parameters: {unix_socket_directories: %[7]s}
  pg_hba:
    - local all all trust
    - local replication all trust
    - host all all 127.0.0.1/32 scram-sha-256
    - host replication all 127.0.0.1/32 scram-sha-256
  authentication:
    superuser: {username: postgres, password: %[8]s}
    replication: {username: replicator, password: %[8]s}
`, n.name, n.apiPort, n.etcdPort, n.port, n.dataDir(), pgtest.BinDir(n.t), n.home(), n.password)
}

func (n *node) pgBackRestConfig() string {
	return fmt.Sprintf(`[global]
repo1-path=%[1]s/repo
lock-path=%[2]s/lock
spool-path=%[2]s/spool
log-level-file=off
compress-type=none
start-fast=y
[main]
pg1-path=%[3]s
pg1-socket-path=%[2]s
pg1-port=%[4]d
`, n.folder, n.home(), n.dataDir(), n.port)
}
