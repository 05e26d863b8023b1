package postmaster

import (
	"cmp"
	"maps"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// configured finds clusters by their files alone.
func configured(dataDirs []string) (servers []Server) {
	add := func(dataDir, configFile string) {
		if identity, err := IdentityOf(dataDir); err == nil {
			servers = append(servers, settingsOf(identity.DataDir, configFile).server(identity))
		}
	}
	for _, file := range glob("/etc/postgresql/*/*/postgresql.conf") {
		debian := settings{}
		debian.read(file, 0)
		add(debian["data_directory"], file)
	}
	for _, dir := range append(glob("/var/lib/pgsql/data", "/var/lib/pgsql/*/data", "/var/lib/pgpro/*/data"), dataDirs...) {
		add(dir, dir+"/postgresql.conf")
	}
	return servers
}

func glob(patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		found, _ := filepath.Glob(pattern) // a bad pattern matches nothing
		paths = append(paths, found...)
	}
	return paths
}

// settings are a server's, by their names in lower case.
type settings map[string]string

var (
	settingLine = regexp.MustCompile(`(?m)^[ \t]*(\w+)[ \t]*=?[ \t]*(?:'((?:[^'\n]|'')*)'|([^\s#]+))`)
	startOption = regexp.MustCompile(`"(?:--|-c" "|-c)([\w-]+)=([^"]*)"|"(-[pk])(?:" ")?([^"]+)"`)
)

// settingsOf reads the configuration files, and then the options of the server's last start, which win.
func settingsOf(dataDir, configFile string) settings {
	options, all := settings{}, settings{}
	lastStart, _ := readSmallFile(dataDir + "/postmaster.opts") // it may never have run
	short := map[string]string{"-p": "port", "-k": "unix_socket_directories"}
	for _, option := range startOption.FindAllStringSubmatch(lastStart, -1) {
		options[cmp.Or(short[option[3]], strings.ReplaceAll(option[1], "-", "_"))] = option[2] + option[4]
	}
	all.read(cmp.Or(options["config_file"], configFile), 0)
	all.read(dataDir+"/postgresql.auto.conf", 0)
	maps.Copy(all, options)
	return all
}

func (s settings) read(file string, depth int) {
	const deepest = 3
	target, _ := filepath.EvalSymlinks(file)
	text, _ := readSmallFile(target) // what cannot be read keeps its default
	for _, line := range settingLine.FindAllStringSubmatch(text, -1) {
		name, value := strings.ToLower(line[1]), strings.ReplaceAll(line[2], "''", "'")+line[3]
		if !strings.HasPrefix(name, "include") || depth == deepest {
			s[name] = value
			continue
		}
		if !filepath.IsAbs(value) {
			value = filepath.Join(filepath.Dir(file), value)
		}
		files := []string{value}
		if name == "include_dir" {
			files = glob(value + "/*.conf")
		}
		for _, included := range files {
			s.read(included, depth+1)
		}
	}
}

func (s settings) server(identity Identity) Server {
	port, _ := strconv.ParseUint(cmp.Or(s["port"], "5432"), 10, 16) // zero matches no port that is named
	server := Server{Identity: identity, Port: uint16(port), SocketDirs: SocketDirs}
	if list := s["unix_socket_directories"]; list != "" {
		server.SocketDirs = nil
		for dir := range strings.SplitSeq(list, ",") {
			server.SocketDirs = append(server.SocketDirs, strings.Trim(dir, ` "`))
		}
	}
	return server
}
