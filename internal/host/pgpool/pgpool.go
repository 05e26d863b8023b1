// Package pgpool tells whether a session's client is a Pgpool-II on this host. Pgpool-II
// takes a backend that is ended for a server that has failed, and fails over.
package pgpool

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// Serves reports whether Pgpool-II is at the other end of a backend's connection. clientPort is
// as pg_stat_activity has it, and so -1 for a Unix socket. It fails if it may not look.
func Serves(backend int, clientPort int) (bool, error) {
	held := map[uint32]bool{}
	for _, process := range postmaster.Named("pgpool") {
		inodes, err := socketsOf(process)
		if err != nil {
			return false, err
		}
		for _, inode := range inodes {
			held[inode] = true
		}
	}
	if len(held) == 0 {
		return false, nil
	}
	process := postmaster.Process{PID: backend}
	if clientPort > 0 {
		return slices.ContainsFunc(socketsAt(process, clientPort), func(inode uint32) bool { return held[inode] }), nil
	}
	own, err := socketsOf(process)
	if err != nil {
		return false, err
	}
	peers, err := unixPeers()
	return slices.ContainsFunc(own, func(inode uint32) bool { return held[peers[inode]] }), err
}

func socketsOf(process postmaster.Process) (inodes []uint32, err error) {
	files, err := os.ReadDir(process.Proc("fd"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		var inode uint32
		target, _ := os.Readlink(process.Proc("fd/" + file.Name())) // it may have been closed
		if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
			inodes = append(inodes, inode)
		}
	}
	return inodes, err
}

// socketsAt lists the TCP sockets with a local port, in a process's network.
func socketsAt(process postmaster.Process, port int) (inodes []uint32) {
	const localAddress, inodeField = 1, 9
	suffix := fmt.Sprintf(":%04X", port)
	for _, name := range []string{"net/tcp", "net/tcp6"} {
		table, _ := os.ReadFile(process.Proc(name)) // a host may have no IPv6
		for line := range strings.Lines(string(table)) {
			fields := strings.Fields(line)
			if len(fields) > inodeField && strings.HasSuffix(fields[localAddress], suffix) {
				var inode uint32
				_, _ = fmt.Sscan(fields[inodeField], &inode) // the kernel writes a number
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes
}

// unixPeers maps each connected Unix socket to its other end. /proc does not have that: see sock_diag(7).
func unixPeers() (map[uint32]uint32, error) {
	const showPeer, peerAttribute = 4, 2
	type request struct {
		Header              unix.NlMsghdr
		Family              uint8
		_                   [3]uint8
		States, Inode, Show uint32
		_                   [2]uint32
	}
	type reply struct {
		_, Inode     uint32
		_            [2]uint32
		_, Attribute uint16
		Peer         uint32
	}
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	ask := request{Family: unix.AF_UNIX, States: 1 << unix.BPF_TCP_ESTABLISHED, Show: showPeer}
	ask.Header = unix.NlMsghdr{Len: uint32(binary.Size(ask)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP}
	encoded, _ := binary.Append(nil, binary.NativeEndian, ask) // its size is fixed
	if _, err := unix.Write(fd, encoded); err != nil {
		return nil, err
	}
	peers, buffer := map[uint32]uint32{}, make([]byte, 32<<10)
	for {
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			var socket reply
			_, short := binary.Decode(message.Data, binary.NativeEndian, &socket)
			switch {
			case message.Header.Type != unix.SOCK_DIAG_BY_FAMILY && len(peers) == 0:
				return nil, errors.New("the kernel does not list Unix sockets")
			case message.Header.Type != unix.SOCK_DIAG_BY_FAMILY:
				return peers, nil
			case short == nil && socket.Attribute == peerAttribute:
				peers[socket.Inode] = socket.Peer
			}
		}
	}
}
