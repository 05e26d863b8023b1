package connect

import (
	"fmt"
	"strings"
	"testing"
)

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for connString, want := range map[string]string{
		"host=db sslrootcert=system sslcrl=/a.crl":     "sslcrl",
		"host=db sslrootcert=system sslcrldir=/crl":    "sslcrldir",
		"host=/run sslcrl=/a.crl":                      "<nil>",
		"host=a,b load_balance_hosts=random":           "load_balance_hosts",
		"host=a load_balance_hosts=random":             "<nil>",
		"replication=database":                         "replication",
		"scram_client_key=c2VjcmV0":                    "scram_client_key",
		"host=a,b hostaddr=10.0.0.1":                   "1 addresses for 2 hosts",
		"oauth_issuer=x gsslib=gssapi gssdelegation=0": "<nil>",
	} {
		_, err := Parse(connString)
		if !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "c2Vj") {
			t.Errorf("%s: got %v, want %s", connString, err, want)
		}
	}
}
