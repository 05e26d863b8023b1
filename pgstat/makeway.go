package pgstat

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// DROP DATABASE, RENAME, SET TABLESPACE and CREATE DATABASE ... TEMPLATE wait five seconds for
// the other sessions of a database to leave, and then fail. This file keeps a monitor out of their way.

var (
	errBeingChanged = errors.New("the database is being dropped, renamed or copied")
	databaseCommand = regexp.MustCompile(`(?i)\b(create|drop|alter)\s+database\b`)
)

func (b *backend) runsDatabaseCommand() bool {
	// The pattern is too slow for every statement of a busy server.
	return b.State == "active" && strings.Contains(strings.ToLower(b.Statement), "database") && databaseCommand.MatchString(b.Statement)
}

// makeWay ends the connections that a command may be waiting for, and lets the others stay a little longer.
func (c *serverConns) makeWay(list sessionList) {
	var commands []*backend
	focus, focusInUse, allSeen := c.focused(), false, !list.hidden
	for _, b := range list.sessions {
		if b.runsDatabaseCommand() {
			commands = append(commands, b)
		}
		allSeen = allSeen && b.State != "disabled" // track_activities is off
		focusInUse = focusInUse || b.Database == focus && b.role != 0 && !strings.HasPrefix(b.Application, connect.ApplicationName+" ")
	}
	c.mu.Lock()
	c.commands = commands
	c.mu.Unlock()

	for _, conn := range []*lazyConn{c.cluster, c.catalog, c.slow} {
		// A command locks its database first, so a connection that was made later is to another one.
		const timeToLock = 500 * time.Millisecond
		switch {
		case slices.ContainsFunc(commands, func(b *backend) bool {
			return conn.openFor() > list.all.At.Sub(b.StateSince)-timeToLock && (conn != c.cluster || b.mayWaitFor(conn.lastDatabase()))
		}):
			conn.interrupt()
		case allSeen && (conn != c.catalog || focusInUse):
			conn.renew()
		}
	}
}

// mayWaitFor reports whether a session's command could be about a database. It errs towards yes.
func (b *backend) mayWaitFor(database string) bool {
	const mayBeCutShort = 200
	return b.names(database) || database == "template1" || len(b.Statement) > mayBeCutShort || b.Kind == "DO" || strings.ContainsAny(database, `"'`)
}

func (b *backend) names(database string) bool {
	return regexp.MustCompile(`(?i)[\s"'=]` + regexp.QuoteMeta(strings.ToValidUTF8(database, "?")) + `($|[\s"';(])`).MatchString(b.Statement)
}

func (c *serverConns) isNamedInCommand(database string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.commands, func(b *backend) bool { return b.names(database) })
}
