package ramdisk_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
)

func ExamplePlanSetup() {
	ctx := context.Background()
	cluster, remove, err := sandbox.Throwaway(ctx) // stands in for your server
	if err != nil {
		log.Fatal(err)
	}
	defer remove()
	folder := filepath.Dir(cluster.Home)
	server, err := connect.Parse(cluster.ConnString("postgres", "postgres"))
	if err != nil {
		fmt.Println(err)
		return
	}
	target := provision.Target{Server: server, Fstab: folder + "/fstab", StateDir: folder + "/state"}
	if err := os.WriteFile(target.Fstab, nil, 0o644); err != nil {
		fmt.Println(err)
		return
	}

	spec := ramdisk.Spec{Size: 64 << 20, Roles: []string{"public"}}
	for range 2 {
		plan, err := ramdisk.PlanSetup(ctx, target, spec)
		if err == nil {
			fmt.Println("anything to change:", len(plan.Steps) > 0)
			err = plan.Apply(ctx, nil) // a real program shows plan.Steps and asks first
		}
		if err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// anything to change: true
	// anything to change: false
}
