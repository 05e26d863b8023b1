package history

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

const parentName = "history"

// A Place is where the history of a server, or of one of its databases, is kept in a state directory.
type Place struct {
	parent string
	subject
}

// PlaceOf finds out which server a configuration leads to. It connects only if that is not seen on this host.
// An empty database stands for all of them.
func PlaceOf(ctx context.Context, stateDir string, server connect.Config, database string) Place {
	p := Place{filepath.Join(stateDir, parentName), subject{host: server.Host, port: server.Port, database: database}}
	recordings, _ := List(p.parent) // recording reports a failure
	if local, err := server.LocalServer(dataDirs(recordings)...); err == nil {
		p.Identity, p.local = local.Identity, true
	} else {
		p.Identity, p.local = askIdentity(ctx, server)
	}
	return p
}

// askIdentity returns nothing for a server that does not answer. Its address must then do.
func askIdentity(ctx context.Context, server connect.Config) (identity postmaster.Identity, local bool) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	conn, err := server.DialMaintenance(ctx, connect.Purpose{Name: "history", LockTimeout: time.Second, StatementTimeout: time.Second})
	if err != nil {
		return identity, false
	}
	defer conn.Close()
	if process, err := conn.Postmaster(ctx); err == nil { // behind a pooler
		return process.Identity(), true
	}
	identity, _ = conn.Identity(ctx)
	return identity, false
}

// Dir returns the directory, which may not exist yet. One that an older release wrote for the same address is carried on.
func (p Place) Dir() string {
	recordings, _ := List(p.parent) // opening the directory reports a failure
	for _, r := range recordings {
		stored, ok := storedSubject(r.Dir)
		if ok && p.is(stored) {
			return r.Dir
		}
	}
	dir := filepath.Join(p.parent, p.dirName())
	stored, ok := storedSubject(dir)
	if ok && !p.is(stored) {
		return fmt.Sprintf("%s+%.4x", dir, sha256.Sum256(p.encode()))
	}
	return dir
}

func (p Place) is(other subject) bool { return p.database == other.database && p.sameServer(other) }

// claim opens the directory, and says in it whose it is.
func (p Place) claim() (*safedir.Dir, error) {
	parent, err := openPrivate(p.parent)
	if err != nil {
		return nil, err
	}
	defer parent.Close()
	lock, err := os.Open(parent.Handle())
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil { // two servers with one port must not both take the usual name
		return nil, err
	}
	dir, err := openPrivate(p.Dir())
	if err != nil {
		return nil, err
	}
	stored, ok := storedSubject(dir.Handle())
	knowsLess := stored.local && !p.local || p.Identity == postmaster.Identity{}
	if !ok || stored != p.subject && !knowsLess {
		_ = replace(dir, subjectName, p.encode()) // on a full disk, old segments must still be removed
	}
	return dir, nil
}

func replace(dir *safedir.Dir, name string, content []byte) error {
	return renameio.WriteFile(filepath.Join(dir.Handle(), name), content, 0o600, renameio.WithTempDir(dir.Handle()))
}

func openPrivate(path string) (*safedir.Dir, error) {
	dir, err := safedir.MakeAll(path)
	if err != nil {
		return nil, err
	}
	owner, err := dir.Ownership()
	switch {
	case err == nil && owner.UID != os.Geteuid():
		err = fmt.Errorf("%s belongs to another account: name another --state-dir", path)
	case err == nil && owner.Mode != 0o700:
		err = os.Chmod(dir.Handle(), 0o700) // not Own: the service may not chown
	}
	if err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}
