package monitor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/pgstat"
	"github.com/pgtempest/pgtempest/pgstat/monitor"
)

func ExampleTake() {
	ctx := context.Background()
	cluster, remove, err := sandbox.Throwaway(ctx) // stands in for your server
	if err != nil {
		log.Fatal(err)
	}
	defer remove()

	server, err := connect.Parse(cluster.ConnString("postgres", "postgres"))
	if err != nil {
		fmt.Println(err)
		return
	}
	snapshot, err := monitor.Take(ctx, monitor.Config{Server: server}, pgstat.Quick, 0)
	if err != nil {
		fmt.Println(err)
		return
	}
	if files := snapshot.TempFiles; files.Known() {
		fmt.Println(files.Value.OnDisk, "temp-table files on disk")
	} else {
		fmt.Println("unknown:", files.Missing)
	}
	// Output: 0 temp-table files on disk
}
