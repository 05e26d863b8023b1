// Package serverlog finds, in a server's log, the statements that died for lack of temp space. No counter has them.
//
// It reads the log where that is a file, and knows the server's English and Russian messages.
package serverlog

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
)

// A Failure is an error in the log. What its line does not tell is zero.
type Failure struct {
	pgstat.TempFailure
	DatabaseOID uint32
}

// ErrNoFile says that the log goes to the journal, to syslog or to a pipe.
var ErrNoFile = errors.New("the server's log is not a file")

// A Follower reads each part of a log once.
type Follower struct {
	file   os.FileInfo
	offset int64
}

// Next returns the failures since the last call, the oldest first. Of a log that has grown by much, it reads only the end.
func (f *Follower) Next(server postmaster.Process) ([]Failure, error) {
	const mostRead = 512 << 10
	path, info, err := locate(server)
	if err != nil {
		return nil, err
	}
	following := f.file != nil && os.SameFile(f.file, info) && f.offset <= info.Size()
	if !following {
		f.offset = 0
	}
	f.file = info
	if f.offset == info.Size() {
		return nil, nil
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if opened, err := file.Stat(); err != nil || !os.SameFile(opened, info) {
		return nil, err // it has just been rotated
	}
	from := max(f.offset, info.Size()-mostRead)
	text, err := io.ReadAll(io.NewSectionReader(file, from, info.Size()-from))
	f.offset = info.Size()
	return parse(text, info.ModTime(), following), err
}

// locate trusts a name that the server gives only if the file is the server's own.
func locate(server postmaster.Process) (string, os.FileInfo, error) {
	path := server.Proc("fd/2")
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		return path, info, err
	}
	list := server.Path(server.DataDir + "/current_logfiles")
	if info, err := os.Lstat(list); err != nil || !info.Mode().IsRegular() || info.Size() > 16<<10 {
		return "", nil, ErrNoFile
	}
	names, err := os.ReadFile(list)
	first, _, _ := strings.Cut(string(names), "\n")
	_, name, _ := strings.Cut(first, " ")
	if !filepath.IsAbs(name) {
		name = filepath.Join(server.DataDir, name)
	}
	info, errStat := os.Stat(server.Path(name))
	if err != nil || errStat != nil || !info.Mode().IsRegular() || int(info.Sys().(*syscall.Stat_t).Uid) != server.UID {
		return "", nil, errors.Join(ErrNoFile, err)
	}
	return server.Path(name), info, nil
}

var (
	// The first word of severity on a line is the server's own. What follows it differs between text, CSV and JSON logs.
	severityPattern = regexp.MustCompile(`^(.*?)(` + severities + `)(?::  (?:\w{5}: )?|,\w{5},"|",.*?"message":")(.*)`)
	messages        = []*regexp.Regexp{
		pgstat.SpillDisk:        regexp.MustCompile(`^(?:could not|не удал|ошибка).*/pgsql_tmp.*` + noSpace),
		pgstat.TableDisk:        regexp.MustCompile(`^(?:could not|не удал|ошибка).*/(\d+)/t\d+_\d+.*` + noSpace),
		pgstat.TempFileLimit:    regexp.MustCompile(`^(?:temporary file size exceeds|размер временного файла превышает).*temp_file_limit`),
		pgstat.TempBuffersLimit: regexp.MustCompile(`^(?:no empty local buffer available|нет пустого локального буфера)`),
	}
	stampPattern = regexp.MustCompile(`\d{4}-\d\d-\d\d \d\d:\d\d:\d\d`)
	pidPattern   = regexp.MustCompile(`(?:\[|"pid":|",)(\d+)[\],-]`)
	loginPattern = regexp.MustCompile(`(\S+)@(\S+) $`)
)

const severities = `ERROR|LOG|STATEMENT|DETAIL|CONTEXT|WARNING|ОШИБКА|СООБЩЕНИЕ|ОПЕРАТОР|ПОДРОБНОСТИ|КОНТЕКСТ`

const noSpace = `(?:No space left on device|Disk quota exceeded|wrote only|не осталось свободного места|дисковая квота|записано байт)`

// parse takes the time at which the text's last line was written. The lines' own times are in a zone that is
// not known, so only their distance from that line is used. A line with no time is dated only if the text is all new.
func parse(text []byte, written time.Time, isNew bool) (failures []Failure) {
	lines := bytes.Split(text, []byte("\n"))
	var last time.Time
	for i := len(lines) - 1; i >= 0 && last.IsZero(); i-- {
		last = stampOf(lines[i])
	}
	for i, line := range lines {
		if !bytes.Contains(line, []byte("ERROR")) && !bytes.Contains(line, []byte("ОШИБКА")) {
			continue
		}
		f, ok := failureOf(line)
		stamp := stampOf(line)
		if !ok || stamp.IsZero() && !isNew {
			continue
		}
		f.At, f.Statement = written, statementIn(lines[i+1:])
		if !stamp.IsZero() {
			f.At = written.Add(stamp.Sub(last))
		}
		failures = append(failures, f)
	}
	return failures
}

func stampOf(line []byte) (stamp time.Time) {
	const prefix = 60
	if !bytes.HasPrefix(line, []byte("\t")) {
		stamp, _ = time.Parse(time.DateTime, string(stampPattern.Find(line[:min(len(line), prefix)])))
	}
	return stamp
}

// split cuts a line into its prefix, severity and message.
func split(line []byte) (prefix, severity, message string) {
	const longest = 2000
	parts := severityPattern.FindSubmatch(line[:min(len(line), longest)])
	if parts == nil || line[0] == '\t' {
		return "", "", ""
	}
	return string(parts[1]), string(parts[2]), string(parts[3])
}

func failureOf(line []byte) (f Failure, ok bool) {
	prefix, severity, message := split(line)
	if severity != "ERROR" && severity != "ОШИБКА" {
		return f, false
	}
	if pid := pidPattern.FindStringSubmatch(prefix); pid != nil {
		number, _ := strconv.ParseInt(pid[1], 10, 32)
		f.PID = int32(number)
	}
	if login := loginPattern.FindStringSubmatch(prefix); login != nil {
		f.Role, f.Database = login[1], login[2]
	}
	for limit, pattern := range messages {
		if match := pattern.FindStringSubmatch(message); match != nil {
			oid, _ := strconv.ParseUint(match[len(match)-1], 10, 32) // only a table's path has one
			f.Limit, f.DatabaseOID = pgstat.TempLimit(limit), uint32(oid)
			return f, true
		}
	}
	return f, false
}

// statementIn finds the statement that a text log gives after an error, its hint and its context.
func statementIn(lines [][]byte) string {
	const farthest = 12
	lines = lines[:min(len(lines), farthest)]
	for i, line := range lines {
		switch _, severity, statement := split(line); severity {
		case "ERROR", "ОШИБКА", "LOG", "СООБЩЕНИЕ":
			return ""
		case "STATEMENT", "ОПЕРАТОР":
			for _, more := range lines[i+1:] {
				if !bytes.HasPrefix(more, []byte("\t")) || len(statement) > 240 {
					break
				}
				statement += "\n" + string(more)
			}
			return sqltext.Shape(sqltext.Decode([]byte(statement[:min(len(statement), 240)]), "UTF8"))
		}
	}
	return ""
}
