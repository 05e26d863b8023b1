package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/jackc/pgservicefile"
)

// keywords has every connection option of libpq, with its environment variable.
var keywords = map[string]string{
	// pgx honours these.
	"port": "PGPORT", "dbname": "PGDATABASE", "user": "PGUSER", "password": "PGPASSWORD", "options": "PGOPTIONS",
	"connect_timeout": "PGCONNECT_TIMEOUT", "target_session_attrs": "PGTARGETSESSIONATTRS",
	"require_auth": "PGREQUIREAUTH", "channel_binding": "PGCHANNELBINDING", "krbsrvname": "PGKRBSRVNAME",
	"sslmode": "PGSSLMODE", "sslnegotiation": "PGSSLNEGOTIATION", "sslsni": "PGSSLSNI", "sslrootcert": "PGSSLROOTCERT",
	"sslcert": "PGSSLCERT", "sslkey": "PGSSLKEY", "sslpassword": "", "sslcertmode": "PGSSLCERTMODE",
	"min_protocol_version": "PGMINPROTOCOLVERSION", "max_protocol_version": "PGMAXPROTOCOLVERSION",

	// This package honours these.
	"host": "PGHOST", "hostaddr": "PGHOSTADDR", "passfile": "PGPASSFILE", "service": "PGSERVICE", "servicefile": "PGSERVICEFILE",
	"requirepeer": "PGREQUIREPEER", "requiressl": "",
	"ssl_min_protocol_version": "PGSSLMINPROTOCOLVERSION", "ssl_max_protocol_version": "PGSSLMAXPROTOCOLVERSION",
	"keepalives": "", "keepalives_idle": "", "keepalives_interval": "", "keepalives_count": "", "tcp_user_timeout": "",

	// These are refused where they would matter: see refuseUnsupported.
	"gssencmode": "PGGSSENCMODE", "sslcrl": "PGSSLCRL", "sslcrldir": "PGSSLCRLDIR", "load_balance_hosts": "PGLOADBALANCEHOSTS",
	"replication": "", "scram_client_key": "", "scram_server_key": "",

	// These are ignored. Dial sets the first three itself, and a server that asks for GSSAPI or OAuth fails the login.
	"application_name": "PGAPPNAME", "fallback_application_name": "", "client_encoding": "PGCLIENTENCODING",
	"gsslib": "PGGSSLIB", "gssdelegation": "PGGSSDELEGATION", "sslcompression": "PGSSLCOMPRESSION", "sslkeylogfile": "",
	"oauth_issuer": "", "oauth_client_id": "", "oauth_client_secret": "", "oauth_scope": "", "authtype": "", "tty": "",

	// These are pgx's own, and are ignored too.
	"default_query_exec_mode": "", "statement_cache_capacity": "", "description_cache_capacity": "", "krbspn": "",
}

// options are values by keyword. They may hold a password.
type options map[string]string

var pairPattern = regexp.MustCompile(`(?s)^\s*([^\s=]+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*)|$)`)
var escaped = regexp.MustCompile(`(?s)\\(.)`)

// optionsIn returns what a connection string itself says, as far as it is well formed. pgx reports the rest.
func optionsIn(connString string) options {
	given := options{}
	if isURI(connString) {
		given = optionsInURI(connString)
	}
	for rest := connString; !isURI(connString); {
		pair := pairPattern.FindStringSubmatch(rest)
		if pair == nil {
			break
		}
		given[pair[1]], rest = escaped.ReplaceAllString(pair[2]+pair[3], "$1"), rest[len(pair[0]):]
	}
	if name, ok := given["database"]; ok { // pgx's other word for it
		delete(given, "database")
		given["dbname"] = cmp.Or(given["dbname"], name)
	}
	return given
}

func isURI(text string) bool {
	return strings.HasPrefix(text, "postgres://") || strings.HasPrefix(text, "postgresql://")
}

func optionsInURI(uri string) options {
	given := options{}
	set := func(keyword, value string) {
		keyword, _ = url.PathUnescape(keyword) // pgx reports a bad escape
		given[keyword], _ = url.PathUnescape(value)
	}
	_, rest, _ := strings.Cut(uri, "://")
	userInfo := ""
	if i := strings.IndexAny(rest, "@/"); i >= 0 && rest[i] == '@' {
		userInfo, rest = rest[:i], rest[i+1:]
	}
	rest, query, _ := strings.Cut(rest, "?")
	authority, database, _ := strings.Cut(rest, "/")
	user, password, _ := strings.Cut(userInfo, ":")
	var hosts, ports []string
	for server := range strings.SplitSeq(authority, ",") {
		host, port := server, ""
		if at := strings.LastIndexByte(server, ':'); at > strings.LastIndexByte(server, ']') {
			host, port = server[:at], server[at+1:]
		}
		hosts, ports = append(hosts, strings.Trim(host, "[]")), append(ports, port)
	}
	for keyword, value := range map[string]string{
		"user": user, "password": password, "dbname": database, "host": strings.Join(hosts, ","), "port": strings.Join(ports, ","),
	} {
		if strings.Trim(value, ",") != "" {
			set(keyword, value)
		}
	}
	for pair := range strings.SplitSeq(query, "&") {
		if pair == "ssl=true" {
			pair = "sslmode=require"
		}
		if keyword, value, ok := strings.Cut(pair, "="); ok {
			set(keyword, value)
		}
	}
	return given
}

// complete adds what the service file says, and then the environment, to what the operator gave.
func (o options) complete() (options, error) {
	all := options{}
	for keyword, variable := range keywords {
		if value := os.Getenv(variable); value != "" {
			all[keyword] = value
		}
	}
	if strings.HasPrefix(os.Getenv("PGREQUIRESSL"), "1") && all["sslmode"] == "" {
		all["sslmode"] = "require"
	}
	maps.Copy(all, o)
	if name := all["service"]; name != "" {
		file, service, err := findService(name, all["servicefile"])
		if err != nil {
			return nil, err
		}
		maps.Copy(all, service)
		maps.Copy(all, o)
		all["servicefile"] = file
	}
	if strings.HasPrefix(all["requiressl"], "1") && !strings.HasPrefix(all["sslmode"], "verify") {
		all["sslmode"] = "require"
	}
	return all, nil
}

// systemDirectories are where the packages of Debian, of PGDG for RHEL, of RHEL itself, and source builds look for a service file.
var systemDirectories = []string{"/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc", "/usr/local/pgsql/etc"}

// findService looks in the user's file, and then in the system's.
func findService(name, usersFile string) (file string, service options, err error) {
	files, dirs := []string{cmp.Or(usersFile, inHome(".pg_service.conf"))}, systemDirectories
	if dir := os.Getenv("PGSYSCONFDIR"); dir != "" {
		dirs = []string{dir}
	}
	for _, dir := range dirs {
		files = append(files, filepath.Join(dir, "pg_service.conf"))
	}
	for _, file := range files {
		services, err := pgservicefile.ReadServicefile(file)
		if errors.Is(err, fs.ErrNotExist) && file != usersFile {
			continue
		}
		if err != nil { // the library's error may quote a line with a password
			return "", nil, fmt.Errorf("the service file %s cannot be read: check that it is there, "+
				"and has only [names] and key=value lines", file)
		}
		if found, err := services.GetService(name); err == nil {
			return file, found.Settings, nil
		}
	}
	return "", nil, fmt.Errorf("service %q is not in %s: check its name, or set PGSERVICEFILE", name, strings.Join(files[:2], " or "))
}

func inHome(name string) string {
	home, _ := os.UserHomeDir() // with no home, the file is not found
	return filepath.Join(cmp.Or(home, "/nonexistent"), name)
}

// named writes an option as the operator may have given it.
func named(keyword string) string {
	if variable := keywords[keyword]; variable != "" {
		return keyword + " (" + variable + ")"
	}
	return keyword
}
