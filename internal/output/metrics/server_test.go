package metrics

import (
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestSlowClientsAreClosedToMakeRoomForAScrape(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	pgtest.Must(t, err)
	go func() { _ = Serve(t.Context(), listener, func() Reading { return Reading{} }) }()
	var slow []net.Conn
	for range 3 * mostConnections {
		conn, err := net.Dial("tcp", listener.Addr().String())
		pgtest.Must(t, err)
		defer conn.Close()
		slow = append(slow, conn)
	}
	response, err := http.Get("http://" + listener.Addr().String() + "/metrics")
	pgtest.Must(t, err)
	pgtest.Must(t, response.Body.Close())
	answered := 0
	for _, conn := range slow {
		_, _ = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n") // most are closed
		if answer, _ := io.ReadAll(conn); len(answer) > 0 {
			answered++
		}
	}
	if answered == 0 || answered > mostConnections {
		t.Errorf("%d connections were still open", answered)
	}
}
