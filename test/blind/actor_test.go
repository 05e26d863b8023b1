//go:build blind

package blind

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

// An actor is a client. Its database and role are made on first use. A role named dba... is a superuser.
type actor struct{ database, role, application string }

func (a actor) root() actor { return actor{a.database, pgtest.Superuser, ""} }

func (a actor) prepare(s *stage) {
	once := func(database, sql string) {
		if !s.made[database+sql] {
			s.made[database+sql] = true
			admin := s.Connect(database, pgtest.Superuser)
			defer admin.Close()
			admin.Exec(sql)
		}
	}
	if a.database != "postgres" {
		once("postgres", "CREATE DATABASE "+pgx.Identifier{a.database}.Sanitize())
	}
	once(a.database, "GRANT ALL ON SCHEMA public TO PUBLIC")
	switch role := (pgx.Identifier{a.role}).Sanitize(); {
	case a.role == pgtest.Superuser:
	case strings.HasPrefix(a.role, "dba"):
		once("postgres", "CREATE ROLE "+role+" LOGIN SUPERUSER")
	default:
		once("postgres", "CREATE ROLE "+role+" LOGIN")
	}
}

func (a actor) admin(s *stage) *pgtest.Session {
	a.prepare(s)
	return s.Connect(a.database, pgtest.Superuser)
}

func (a actor) open(s *stage, statements ...string) *pgtest.Session {
	a.prepare(s)
	session := s.Connect(a.database, a.role)
	if a.application != "" {
		session.Exec("SET application_name = '" + a.application + "'")
	}
	for _, statement := range statements {
		session.Exec(strings.ReplaceAll(statement, "{ram}", s.ramTablespace))
	}
	return session
}

// once runs statements and disconnects.
func (a actor) once(statements ...string) step {
	return func(s *stage) { a.open(s, statements...).Close() }
}

// keep opens sessions that run statements and stay.
func (a actor) keep(sessions int, statements ...string) step {
	return func(s *stage) {
		var last *pgtest.Session
		for range sessions {
			last = a.open(s, statements...)
		}
		a.sure(fmt.Sprintf("count(*) = 1 FROM pg_stat_activity WHERE pid = %d", last.PID))(s)
	}
}

// running opens a session whose last statement goes on in the background.
func (a actor) running(statements ...string) step {
	return func(s *stage) {
		last := len(statements) - 1
		s.background(a.open(s, statements[:last]...), statements[last])
	}
}

func (s *stage) background(session *pgtest.Session, statement string) {
	s.spawn(func(ctx context.Context) error { return play(ctx, session.Conn, 0, statement) })
}

// meanwhile runs a script once, a second into the watch, and disconnects.
func (a actor) meanwhile(statements ...string) step {
	return func(s *stage) {
		session := a.open(s)
		s.duringWatch(func(ctx context.Context) error {
			defer session.Close()
			return play(ctx, session.Conn, 0, statements...)
		})
	}
}

// leaves is a pool that has run the statements, and disconnects a second into the watch.
func (a actor) leaves(sessions int, statements ...string) step {
	return func(s *stage) {
		for range sessions {
			s.duringWatch(a.open(s, statements...).Conn.Close)
		}
	}
}

// refills is a pool that starts a second into the watch: each new session runs the statements and stays.
func (a actor) refills(sessions int, statements ...string) step {
	return func(s *stage) {
		config := a.open(s).Conn.Config()
		s.duringWatch(func(ctx context.Context) error {
			for range sessions {
				conn, err := pgx.ConnectConfig(ctx, config)
				if err != nil {
					return err
				}
				s.t.Cleanup(func() { conn.Close(ctx) })
				if err := play(ctx, conn, 0, statements...); err != nil {
					return err
				}
			}
			return nil
		})
	}
}

func (s *stage) duringWatch(script func(context.Context) error) {
	var done atomic.Bool
	s.spawn(func(ctx context.Context) error {
		defer done.Store(true)
		select {
		case <-s.ready:
		case <-ctx.Done():
		}
		rest(ctx, time.Second)
		return script(ctx)
	})
	s.proof(func() { pgtest.Until(s.t, "the script has ended", done.Load) })
}

// blocks takes a lock in an open transaction, and queues the victim's sessions behind it.
func (a actor) blocks(lock string, victim actor, sessions int, statement string) step {
	return func(s *stage) {
		var queue []*pgtest.Session
		for range sessions {
			queue = append(queue, victim.open(s))
		}
		a.open(s, "BEGIN", lock)
		for _, session := range queue {
			s.background(session, statement)
		}
		s.proof(func() {
			s.await(s.Admin(), fmt.Sprintf("count(*) >= %d FROM pg_locks WHERE NOT granted", sessions))
		})
	}
}

// fillsDisk gives a step the number of MiB that take the small disk to a fill.
func fillsDisk(fill float64, with func(mib int) step) step {
	return func(s *stage) {
		with(int(pgtest.RoomUpTo(s.t, s.disk, fill) >> 20))(s)
		pgtest.Until(s.t, "the disk has filled", func() bool { return pgtest.RoomUpTo(s.t, s.disk, fill-0.03) <= 0 })
		s.proveFill(s.disk, fill-0.03, fill+0.04)
	}
}

func (s *stage) await(admin *pgtest.Session, condition string) {
	defer admin.Close()
	pgtest.Until(s.t, condition, func() bool {
		return s.t.Failed() || pgtest.Value[bool](admin, "SELECT coalesce((SELECT "+condition+"), false)")
	})
}

// until holds the load back until a condition, a SELECT without that word, is true in the actor's database.
func (a actor) until(condition string) step {
	return all(func(s *stage) { s.await(a.admin(s), condition) }, a.sure(condition))
}

// sure is a condition that is only checked as a proof.
func (a actor) sure(condition string) step {
	return func(s *stage) { s.proof(func() { s.await(a.admin(s), condition) }) }
}

// A pace says how clients repeat a habit.
type pace struct {
	sessions  int
	together  bool          // all at once; otherwise they take turns, and so use one core at most
	burst     time.Duration // of work between pauses; zero means one round
	pause     time.Duration
	reconnect bool // for each round
	failing   bool // rounds are meant to die for lack of space
}

func flatOut(sessions int) pace { return pace{sessions: sessions} }
func crowd(sessions int) pace   { return pace{sessions: sessions, together: true} }

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }

func every(ms, sessions int) pace { return pace{sessions: sessions, pause: millis(ms)} }

func bursts(workMs, pauseMs, sessions int) pace {
	return pace{sessions: sessions, burst: millis(workMs), pause: millis(pauseMs)}
}

func dyingEvery(ms, sessions int) pace {
	return pace{sessions: sessions, pause: millis(ms), failing: true}
}

func (p pace) reconnecting() pace { p.reconnect = true; return p }

// repeats keeps a habit up until the load ends.
func (a actor) repeats(p pace, h habit) step {
	return func(s *stage) {
		var conns []*pgx.Conn
		for range p.sessions {
			conns = append(conns, a.open(s, h.first...).Conn)
		}
		team := 1
		if !p.together {
			team = p.sessions
		}
		rounds := new(atomic.Int64)
		for i := 0; i < len(conns); i += team {
			s.spawn(func(ctx context.Context) error { return p.loop(ctx, conns[i:i+team], h, rounds) })
		}
		s.proof(func() { a.proveHabit(s, h, rounds) })
	}
}

func (a actor) proveHabit(s *stage, h habit, rounds *atomic.Int64) {
	admin := a.admin(s)
	defer admin.Close()
	read := func() float64 { return pgtest.Value[float64](admin, "SELECT ("+h.counter+")::float8") }
	began, firstRound, first := time.Now(), rounds.Load(), read()
	time.Sleep(2 * time.Second)
	pgtest.Until(s.t, "this grows: "+h.counter, func() bool { return s.t.Failed() || rounds.Load() > firstRound && read() > first })
	seconds := time.Since(began).Seconds()
	s.t.Logf("%s: %.1f rounds and %.1f counts a second", a.role, float64(rounds.Load()-firstRound)/seconds, (read()-first)/seconds)
}

func (p pace) loop(ctx context.Context, conns []*pgx.Conn, h habit, rounds *atomic.Int64) error {
	rested := time.Now()
	for turn := 0; ctx.Err() == nil; turn++ {
		err := p.round(ctx, conns[turn%len(conns)], turn/len(conns), h)
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		starved := refused && strings.HasPrefix(refusal.Code, "53")
		if err != nil && (!starved || !p.failing) {
			return err
		}
		if starved == p.failing {
			rounds.Add(1)
		}
		if p.pause > 0 && time.Since(rested) >= p.burst {
			rest(ctx, p.pause)
			rested = time.Now()
		}
	}
	return nil
}

func (p pace) round(ctx context.Context, conn *pgx.Conn, round int, h habit) error {
	if !p.reconnect {
		return play(ctx, conn, round, h.round...)
	}
	conn, err := pgx.ConnectConfig(ctx, conn.Config())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return errors.Join(play(ctx, conn, round, h.first...), play(ctx, conn, round, h.round...))
}

func play(ctx context.Context, conn *pgx.Conn, round int, statements ...string) error {
	numbers := strings.NewReplacer("{n}", strconv.Itoa(round), "{k}", strconv.Itoa(round%5+1))
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, numbers.Replace(statement)); err != nil {
			return fmt.Errorf("%.80s: %w", statement, err)
		}
	}
	return nil
}

func rest(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
