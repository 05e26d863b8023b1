package overflow

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/pgtempest/pgtempest/internal/postmaster"
	"github.com/pgtempest/pgtempest/internal/safedir"
	"github.com/pgtempest/pgtempest/internal/state"
	"github.com/pgtempest/pgtempest/internal/units"
)

const surveyEvery = time.Second

// A ward is a RAM disk that is this guard's to protect.
type ward struct {
	path, database, dataDir string
	wanted                  safedir.Limits
	server                  postmaster.Process // zero while it is down
	// changing is set while setup or undo is under way, and the set size may not be the last word.
	changing bool
}

// A surveyor keeps a guard's wards up to date.
type surveyor struct {
	guard   *Guard
	claims  map[string]func() // by path; each releases its claim
	servers map[string]sighting
	said    []string
}

type sighting struct {
	server  postmaster.Process
	pidFile time.Time
}

func newSurveyor(g *Guard) *surveyor {
	return &surveyor{guard: g, claims: map[string]func(){}, servers: map[string]sighting{}}
}

func (s *surveyor) run(ctx context.Context) {
	defer s.keepClaims(nil)
	for tick := time.Tick(surveyEvery); ; {
		s.survey()
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (s *surveyor) survey() {
	config := s.guard.config
	setups, err := config.StateDir.Setups()
	if err != nil {
		s.say([]string{fmt.Sprintf("Cannot read which RAM disks to protect, so those known so far stay protected: %v", err)})
		return
	}
	var wards []ward
	var news []string
	for _, setup := range setups {
		server := s.serverIn(setup.DataDir)
		for _, database := range setup.Databases {
			w := ward{
				path: database.MountPath, database: database.Name, dataDir: setup.DataDir, server: server,
				wanted: safedir.Limits{Size: database.Size, Inodes: database.Inodes}, changing: setup.Unfinished != nil,
			}
			verdict, ours := s.admit(w)
			if news = append(news, verdict); ours {
				wards = append(wards, w)
			}
		}
	}
	if len(news) == 0 {
		news = []string{fmt.Sprintf("No RAM disk is set up in %s: protection begins once pgtempest setup has made one or taken one over", config.StateDir)}
	}
	s.guard.wards.Store(&wards)
	s.keepClaims(wards)
	s.say(news)
}

// admit decides whether to protect a disk, and says so.
func (s *surveyor) admit(w ward) (verdict string, ours bool) {
	port, ceiling := uint16(s.guard.port.Load()), s.guard.config.Ceiling
	name := fmt.Sprintf("the RAM disk of %s (%s)", w.database, w.path)
	switch {
	case port != 0 && w.server.PID != 0 && w.server.Port != port:
		return fmt.Sprintf("Leaving %s alone: it serves port %d, not %d", name, w.server.Port, port), false
	case w.wanted.Size <= 0 || w.wanted.Inodes <= 0:
		return fmt.Sprintf("Leaving %s alone: it has no set size, so run pgtempest setup", name), false
	case s.claims[w.path] == nil:
		release, err := claim(s.guard.config.StateDir, w.path, ceiling)
		if errors.Is(err, state.ErrLocked) {
			return fmt.Sprintf("Leaving %s to another pgtempest watch, for as long as that runs", name), false
		}
		if err == nil { // else the state directory is full or read-only, which must not stop the protection
			s.claims[w.path] = release
		}
	}
	if ceiling <= w.wanted.Size {
		return fmt.Sprintf("Cannot grow %s: --grow-to %s is not above its set size of %s", name, units.Bytes(ceiling), units.Bytes(w.wanted.Size)), true
	}
	return fmt.Sprintf("Protecting %s: it may grow from %s to %s", name, units.Bytes(w.wanted.Size), units.Bytes(ceiling)), true
}

func (s *surveyor) keepClaims(wards []ward) {
	for path, release := range s.claims {
		if !slices.ContainsFunc(wards, func(w ward) bool { return w.path == path }) {
			release()
			delete(s.claims, path)
		}
	}
}

// say logs what it did not say the last time.
func (s *surveyor) say(news []string) {
	for _, line := range news {
		if !slices.Contains(s.said, line) {
			s.guard.report.log(line)
		}
	}
	s.said = news
}

// serverIn searches all processes only when the server's pid file has changed.
func (s *surveyor) serverIn(dataDir string) postmaster.Process {
	seen := s.servers[dataDir]
	if seen.server.PID != 0 && seen.server.Running() {
		return seen.server
	}
	seen.server = postmaster.Process{}
	if info, err := os.Lstat(filepath.Join(dataDir, "postmaster.pid")); err == nil && !info.ModTime().Equal(seen.pidFile) {
		seen.pidFile = info.ModTime()
		for _, server := range postmaster.All() {
			if server.DataDir == dataDir {
				seen.server = server
			}
		}
	}
	s.servers[dataDir] = seen
	return seen.server
}
