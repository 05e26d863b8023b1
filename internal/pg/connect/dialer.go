package connect

import (
	"context"
	"fmt"
	"net"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// setDialer applies the options that are about the socket.
func (c *driverConfig) setDialer(o options) error {
	numbers := map[string]int{"keepalives": 1}
	for _, keyword := range []string{"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"} {
		if text := strings.TrimSpace(o[keyword]); text != "" {
			number, err := strconv.ParseInt(text, 10, 32)
			if err != nil {
				return fmt.Errorf("%s must be a whole number, not %.20q", keyword, text)
			}
			numbers[keyword] = max(int(number), 0)
		}
	}
	dialer := net.Dialer{Timeout: c.ConnectTimeout, KeepAlive: -1, KeepAliveConfig: net.KeepAliveConfig{
		Enable: numbers["keepalives"] != 0, Count: numbers["keepalives_count"],
		Idle: time.Duration(numbers["keepalives_idle"]) * time.Second, Interval: time.Duration(numbers["keepalives_interval"]) * time.Second,
	}}
	dialer.Control = func(network, _ string, socket syscall.RawConn) (err error) {
		if timeout := numbers["tcp_user_timeout"]; timeout > 0 && network != "unix" {
			set := func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, timeout) }
			_ = socket.Control(set) // it is open
		}
		return err
	}
	dial := asSocketOwner(c.User, dialer.DialContext)
	c.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, strings.TrimPrefix(address, abstractMark))
		if socket, local := conn.(*net.UnixConn); local && o["requirepeer"] != "" {
			if err = checkPeer(socket, o["requirepeer"]); err != nil {
				conn.Close()
				return nil, err
			}
		}
		return conn, err
	}
	return nil
}

type wrongPeerError struct{ wanted, found string }

func (e *wrongPeerError) Error() string {
	return fmt.Sprintf("%s asks for a server of account %q, but this one runs as %q", named("requirepeer"), e.wanted, e.found)
}

// checkPeer runs before anything is sent.
func checkPeer(socket *net.UnixConn, wanted string) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var peer *unix.Ucred
	_ = raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }) // it is open
	if err != nil {
		return err
	}
	account, err := user.LookupId(fmt.Sprint(peer.Uid))
	if err != nil {
		return &wrongPeerError{wanted, fmt.Sprint("uid ", peer.Uid)}
	}
	if account.Username != wanted {
		return &wrongPeerError{wanted, account.Username}
	}
	return nil
}
