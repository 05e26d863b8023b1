package monitor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/pgstat"
)

func ExampleTake() {
	ctx := context.Background()
	cluster, remove, err := sandbox.Throwaway(ctx) // stands in for your server
	if err != nil {
		log.Fatal(err)
	}
	defer remove()

	snapshot, err := monitor.Take(ctx, monitor.Config{ConnString: cluster.ConnString("postgres", "postgres")}, 0)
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
