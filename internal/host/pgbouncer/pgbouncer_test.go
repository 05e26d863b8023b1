package pgbouncer

import "testing"

func TestReconnectNamesOnlyThePoolsOfThatDatabase(t *testing.T) {
	p := parse("[databases]\r\n"+`
erp_pool = host=127.0.0.1 port=5433 dbname=erp password=secret
"my erp" = port=5433 dbname='erp'
;old = port=5433 dbname=erp
far = host=db2 port=5433 dbname=erp
other = dbname=erp
hr = port=5433 dbname=staff
* = port=5433
[pgbouncer]
listen_port = 7000
unix_socket_dir = /run/my pool
`, 5433, func(host string) bool { return host == "127.0.0.1" })
	p.account = "postgres"
	const psql = "sudo -u postgres psql -h '/run/my pool' -p 7000 -U pgbouncer pgbouncer"
	for database, want := range map[string]string{
		"erp":   psql + ` -c 'RECONNECT erp' -c 'RECONNECT erp_pool' -c 'RECONNECT "my erp"'`,
		"Склад": psql + ` -c 'RECONNECT "Склад"'`,
		"hr":    "",
	} {
		if got := (Poolers{p}).Reconnect(database); got != want {
			t.Errorf("%s: got %s, want %s", database, got, want)
		}
	}
}
