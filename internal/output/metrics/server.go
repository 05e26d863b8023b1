package metrics

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// ParseAddress reads an address to listen on. A port with no host is on 127.0.0.1.
func ParseAddress(text string) (string, error) {
	address := strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "http://"), "/metrics"), "/")
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	_, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return "", fmt.Errorf("%q is not an address to listen on: write it like 127.0.0.1:9792", text)
	}
	return address, nil
}

// Serve answers scrapes until ctx ends.
func Serve(ctx context.Context, listener net.Listener, latest func() Reading) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = w.Write(Text(latest())) // it fails only if the scraper has gone
	})
	mux.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	server := &http.Server{
		Handler: mux, ErrorLog: log.New(io.Discard, "", 0), MaxHeaderBytes: 16 << 10,
		ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, ConnState: new(connLimit).note,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })() // a failure to close changes nothing
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

const mostConnections = 64

// A connLimit closes the oldest connection to make room for a new one. Refusing the new one would let slow clients keep Prometheus out.
type connLimit struct {
	mu   sync.Mutex
	open []net.Conn
}

func (l *connLimit) note(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch state {
	case http.StateNew:
		l.open = append(l.open, conn)
		if len(l.open) > mostConnections {
			l.open[0].Close()
			l.open = slices.Delete(l.open, 0, 1)
		}
	case http.StateClosed:
		l.open = slices.DeleteFunc(l.open, func(other net.Conn) bool { return other == conn })
	}
}
