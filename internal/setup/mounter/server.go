package mounter

import (
	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/setup/state"
)

// A Server is what runs of the server that a setup belongs to.
type Server struct {
	// PID is the postmaster's. Without one, it is that of a server in single-user
	// mode or of a backend that has outlived its postmaster. Zero means that nothing runs.
	PID        int
	Postmaster *postmaster.Process
}

// FindByPIDFile asks only the pid file of the recorded data directory. It is quick, but its "nothing runs" is no proof.
func FindByPIDFile(record state.Setup) Server {
	if process, ok := postmaster.In(record.DataDir); ok {
		return Server{process.PID, &process}
	}
	pid, _ := postmaster.Holder(record.DataDir)
	return Server{PID: pid}
}

// Find searches all processes if it must. It also finds a server that has the
// tablespace in another data directory, as after a move or a restore.
func Find(record state.Setup) (Server, error) {
	if server := FindByPIDFile(record); server.PID != 0 {
		return server, nil
	}
	users, err := postmaster.Users(record.DataDir, record.Location, record.ServerUID)
	if len(users) == 0 {
		return Server{}, err
	}
	if process, ok := postmaster.In(users[0].Proc("cwd")); ok {
		return Server{process.PID, &process}, nil
	}
	return Server{PID: users[0].PID}, nil
}

// MayHaveTempTables is false for a server that is down, starting or in recovery.
func (s Server) MayHaveTempTables() bool {
	return s.PID != 0 && (s.Postmaster == nil || s.Postmaster.Phase() == postmaster.Open)
}

// Sees is false if a running postmaster has something else at path than this process has.
func (s Server) Sees(path string) bool {
	return s.Postmaster == nil || postmaster.SameFile(path, s.Postmaster.Path(path)) || !s.Postmaster.Running()
}

// Port is zero without a postmaster.
func (s Server) Port() uint16 {
	if s.Postmaster == nil {
		return 0
	}
	return s.Postmaster.Port
}

func (s Server) sharesFiles() bool {
	return s.Postmaster != nil && len(setup.SharersOf(*s.Postmaster)) > 0
}
