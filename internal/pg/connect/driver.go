package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A driverConfig is pgx's, with libpq's options that pgx lacks built into it.
type driverConfig struct {
	*pgx.ConnConfig
	// address is where the first server is reached, which hostaddr can make other than Host.
	address string
	// ignoredPassfile is a password file that others can read.
	ignoredPassfile string
}

// abstractMark stands before an abstract socket's name, which pgx would take for a host's.
const abstractMark = "/@"

func (o options) driverConfig() (*driverConfig, error) {
	o = o.with("application_name", ApplicationName) // a copy, which may be changed
	addresses, err := o.pairHosts()
	if err != nil {
		return nil, unusable(err)
	}
	if hosts := o["host"]; hosts != "" {
		o["host"] = strings.ReplaceAll(","+hosts, ",@", ","+abstractMark+"@")[1:]
	}
	parsed, err := pgx.ParseConfig(o.connString())
	if err != nil {
		return nil, unreadable(err)
	}
	c := &driverConfig{ConnConfig: parsed, address: cmp.Or(addresses[parsed.Host], strings.TrimPrefix(parsed.Host, abstractMark))}
	c.Database = cmp.Or(c.Database, c.User)
	maps.DeleteFunc(c.RuntimeParams, func(name, _ string) bool { return name != "options" })
	lookUp := c.LookupFunc
	c.LookupFunc = func(ctx context.Context, host string) ([]string, error) {
		return lookUp(ctx, cmp.Or(addresses[host], host))
	}
	err = cmp.Or(c.refuseUnsupported(o), c.limitTLS(o), c.setDialer(o), c.findPassword(o))
	if err != nil {
		return nil, unusable(err)
	}
	return c, nil
}

// pairHosts returns the hostaddr of each host. A server that has no host name is named by its address.
func (o options) pairHosts() (map[string]string, error) {
	if o["hostaddr"] == "" {
		return nil, nil
	}
	addresses, hosts := strings.Split(o["hostaddr"], ","), strings.Split(o["host"], ",")
	if o["host"] == "" {
		hosts = make([]string, len(addresses))
	}
	if len(hosts) != len(addresses) {
		return nil, fmt.Errorf("%s has %d addresses for %d hosts: give one for each", named("hostaddr"), len(addresses), len(hosts))
	}
	byHost := map[string]string{}
	for i, address := range addresses {
		if _, err := netip.ParseAddr(address); err != nil && address != "" {
			return nil, fmt.Errorf("%s must be an IP address, not %.60q: put a name in host", named("hostaddr"), address)
		}
		if address != "" && (hosts[i] == "" || filepath.IsAbs(hosts[i])) {
			hosts[i] = address
		}
		if other, seen := byHost[hosts[i]]; seen && other != address {
			return nil, fmt.Errorf("%s has two addresses for one host: give one", named("hostaddr"))
		}
		byHost[hosts[i]] = address
	}
	o["host"] = strings.Join(hosts, ",")
	return byHost, nil
}

// servers lists each way to each server, in the order that they are tried.
func (c *driverConfig) servers() []*pgconn.FallbackConfig {
	return append([]*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port, TLSConfig: c.TLSConfig}}, c.Fallbacks...)
}

func (c *driverConfig) refuseUnsupported(o options) error {
	for _, keyword := range slices.Sorted(maps.Keys(o)) {
		if _, known := keywords[keyword]; !known {
			return fmt.Errorf("%.40q is not a connection option: check its spelling, "+
				"or give a setting of the server as options='-c name=value'", keyword)
		}
	}
	var usesTLS, verifies, several bool
	for _, s := range c.servers() {
		usesTLS = usesTLS || s.TLSConfig != nil
		verifies = verifies || s.TLSConfig != nil && s.TLSConfig.RootCAs != nil
		several = several || s.Host != c.Host || s.Port != c.Port
	}
	if _, err := os.Stat(inHome(".postgresql/root.crl")); err == nil && o["sslcrldir"] == "" {
		o["sslcrl"] = cmp.Or(o["sslcrl"], "the default")
	}
	const noRevocation = "pgtempest cannot check whether a certificate was revoked. " +
		"Connect through the server's socket, or do without that check"
	for _, rule := range []struct {
		keyword string
		matters bool
		fine    []string
		why     string
	}{
		{"gssencmode", true, []string{"disable", "prefer"},
			"pgtempest has no GSSAPI encryption. Use sslmode=verify-full, or the server's socket"},
		{"sslcrl", verifies, nil, noRevocation + ", also in ~/.postgresql/root.crl"},
		{"sslcrldir", verifies, nil, noRevocation},
		{"load_balance_hosts", several || o["load_balance_hosts"] != "random", []string{"disable"},
			"all connections must reach the same server. Name one host"},
		{"replication", true, []string{"0", "off", "false", "no"}, "pgtempest needs an ordinary connection. Leave it out"},
		{"scram_client_key", true, nil, "give a password instead"},
		{"scram_server_key", true, nil, "give a password instead"},
		{"sslmode", usesTLS && !verifies && strings.HasPrefix(o["sslmode"], "verify"), nil,
			"there is no root certificate to verify with. Give sslrootcert a file, or the word system"},
	} {
		value := strings.ToLower(o[rule.keyword])
		if rule.matters && value != "" && !slices.Contains(rule.fine, value) {
			return fmt.Errorf("%s cannot be honoured: %s", named(rule.keyword), rule.why)
		}
	}
	return nil
}

func (c *driverConfig) limitTLS(o options) error {
	versions := map[string]uint16{
		"": 0, "tlsv1": tls.VersionTLS10, "tlsv1.1": tls.VersionTLS11, "tlsv1.2": tls.VersionTLS12, "tlsv1.3": tls.VersionTLS13,
	}
	least, leastOK := versions[strings.ToLower(o["ssl_min_protocol_version"])]
	most, mostOK := versions[strings.ToLower(o["ssl_max_protocol_version"])]
	if !leastOK || !mostOK || most != 0 && most < cmp.Or(least, tls.VersionTLS12) {
		return errors.New("ssl_min_protocol_version and ssl_max_protocol_version must be a range from TLSv1 to TLSv1.3: " +
			"the least is TLSv1.2 unless you give it")
	}
	for _, server := range c.servers() {
		if server.TLSConfig != nil {
			server.TLSConfig.MinVersion, server.TLSConfig.MaxVersion = least, most
		}
	}
	return nil
}

func (c *driverConfig) server() string { return net.JoinHostPort(c.address, fmt.Sprint(c.Port)) }
