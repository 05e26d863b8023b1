package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/text/lists"
)

// A Sharer is another running server that keeps its files in the same tablespace directory,
// as a restored backup does on the host of its source. Each takes the other's temp files for its own.
type Sharer struct {
	postmaster.Process
	Location string
}

func (s Sharer) String() string {
	return fmt.Sprintf("the server in %s (port %d) uses %s too", s.DataDir, s.Port, s.Location)
}

// StopSharing is the only cure for a [Sharer].
const StopSharing = "stop the server that is the copy, and restore it with a directory of its own for the tablespace"

// SharersOf returns the servers that share any tablespace with this one. Those of other major versions keep their files apart.
func SharersOf(server postmaster.Process) (sharers []Sharer) {
	links, _ := filepath.Glob(server.Proc("cwd/pg_tblspc/*")) // the pattern is well formed
	if len(links) == 0 {
		return nil
	}
	version, _ := server.VersionDir() // a server that has just stopped shares nothing
	others := slices.DeleteFunc(postmaster.All(), func(other postmaster.Process) bool {
		otherVersion, err := other.VersionDir()
		return other.PID == server.PID || err != nil || otherVersion != version
	})
	for _, link := range links {
		location, err := os.Readlink(link)
		for _, other := range others {
			if err == nil && other.HasTablespaceIn(server.Path(location)) {
				sharers = append(sharers, Sharer{other, location})
			}
		}
	}
	return sharers
}

// Sharer returns a server that shares the place with this one, or nil.
func (p Place) Sharer() *Sharer {
	if p.Tablespace == nil {
		return nil
	}
	return lists.Find(SharersOf(p.Process), func(s Sharer) bool { return s.Location == p.Tablespace.Declared })
}
