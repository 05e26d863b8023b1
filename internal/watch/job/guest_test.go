package job

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

func TestAJobReachesTheServerOfItsDiskAndNoOther(t *testing.T) {
	recorded, other := pgtest.Start(t), pgtest.Start(t)
	portOfOther := func(servesAll bool) (port string, err error) {
		env := Env{ServesAll: servesAll, Server: func() *connect.Config { return new(pgtest.Parse(t, recorded.AdminString())) }}
		guest, err := env.Guest(other.DataDir(), connect.Purpose{Name: "test"})
		pgtest.Must(t, err)
		defer guest.Close()
		err = guest.Enter(t.Context(), pgtest.Database, func(ctx context.Context, conn *connect.Conn) (err error) {
			port, err = connect.Value[string](ctx, conn, "select current_setting('port')")
			return err
		})
		return port, err
	}
	port, err := portOfOther(true)
	if port != fmt.Sprint(other.Port) {
		t.Errorf("with no server named, it reached port %q; error: %v", port, err)
	}
	_, err = portOfOther(false)
	if !strings.Contains(fmt.Sprint(err), "leads to another server") {
		t.Errorf("with the wrong server named: %v", err)
	}
}
