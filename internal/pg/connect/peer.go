package connect

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// asSocketOwner lets root in by peer authentication: when the role is named
// after the account that owns the server's socket, the socket is opened as that
// account, as `sudo -u postgres psql` would.
func asSocketOwner(role string, dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if network != "unix" || os.Geteuid() != 0 {
			return dial(ctx, network, address)
		}
		name, uid, ok := socketOwner(address)
		if !ok || name != role {
			return dial(ctx, network, address)
		}

		// The raw call changes this thread alone; syscall.Seteuid would change
		// every thread, in the middle of whatever root is doing there.
		runtime.LockOSThread()
		if errno := setThreadEUID(uid); errno != 0 {
			runtime.UnlockOSThread()
			return nil, fmt.Errorf("become %s for peer authentication: %w", name, errno)
		}
		defer func() {
			if errno := setThreadEUID(0); errno != 0 {
				panic(fmt.Sprintf("cannot become root again: %v", errno))
			}
			runtime.UnlockOSThread()
		}()
		return dial(ctx, network, address)
	}
}

func setThreadEUID(uid uint32) syscall.Errno {
	const unchanged = ^uintptr(0)
	_, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, unchanged, uintptr(uid), unchanged)
	return errno
}

func socketOwner(path string) (name string, uid uint32, ok bool) {
	var stat syscall.Stat_t
	if strings.HasPrefix(path, "@") {
		// An abstract socket has no file, and so no owner but its server's.
		port, _ := strconv.ParseUint(strings.TrimPrefix(filepath.Ext(path), "."), 10, 16) // the caller wrote it
		server, err := postmaster.Listening(path[:strings.LastIndexByte(path, '/')], uint16(port))
		stat.Uid = uint32(server.UID)
		if err != nil {
			return "", 0, false
		}
	} else if syscall.Lstat(path, &stat) != nil || stat.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return "", 0, false
	}
	account, err := user.LookupId(strconv.FormatUint(uint64(stat.Uid), 10))
	if err != nil {
		return "", 0, false
	}
	return account.Username, stat.Uid, true
}
