package sessions

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/platform"
	"github.com/pgtempest/pgtempest/internal/text/sqltext"
	"github.com/pgtempest/pgtempest/pgstat"
)

// Signs are what one client's statements have shown of a platform. It takes both to know it.
type Signs struct{ TempName, Mark bool }

// With adds what a statement shows. A mark in a string or a comment is none.
func (s Signs) With(p *platform.Platform, statement string) Signs {
	if !s.TempName && strings.Contains(statement, p.TempPrefix) {
		for name := range sqltext.Names(statement) {
			s.TempName = s.TempName || p.IsTempName(name)
		}
	}
	s.Mark = s.Mark || slices.ContainsFunc(p.Marks, func(mark string) bool {
		return strings.Contains(statement, mark) && strings.Contains(sqltext.Shape(statement), sqltext.Shape(mark))
	})
	return s
}

// A platformFinder knows the platforms of databases from the statements in the lists, so it costs the server nothing.
type platformFinder struct {
	found map[uint32]pgstat.PlatformUse // lists share it, so it is replaced and never changed
	signs map[suspect]Signs             // of the clients that are connected and not known yet
	at    time.Time
}

type suspect struct {
	database uint32
	client   pgstat.Client
	platform *platform.Platform
}

func (f *platformFinder) find(list List) map[uint32]pgstat.PlatformUse {
	const mostClients = 20 // some applications give each connection a name of its own
	signs := map[suspect]Signs{}
	for _, b := range list.Sessions {
		known := f.found[b.DatabaseOID]
		if known.IsFromPlatform(b.Who()) || len(known.Clients) >= mostClients {
			continue
		}
		for _, p := range platform.All {
			who := suspect{b.DatabaseOID, b.Who(), p}
			seen, ok := signs[who]
			if !ok {
				seen = f.signs[who]
			}
			if b.WorkedSince(f.at) {
				seen = seen.With(p, b.Statement)
			}
			if seen != (Signs{}) {
				signs[who] = seen
			}
			if seen.TempName && seen.Mark && (known.Platform == nil || known.Platform == p) {
				found := map[uint32]pgstat.PlatformUse{}
				maps.Copy(found, f.found)
				found[b.DatabaseOID] = pgstat.PlatformUse{Platform: p, Clients: append(slices.Clip(known.Clients), b.Who())}
				f.found = found
			}
		}
	}
	f.signs, f.at = signs, list.All.At
	return f.found
}
