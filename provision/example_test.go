package provision_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/pgtempest/pgtempest/internal/lab/sandbox"
	"github.com/pgtempest/pgtempest/provision"
)

func ExampleTarget_PlanSetup() {
	ctx := context.Background()
	cluster, remove, err := sandbox.Throwaway(ctx) // stands in for your server
	if err != nil {
		log.Fatal(err)
	}
	defer remove()
	folder := filepath.Dir(cluster.Home)
	target := provision.Target{ConnString: cluster.ConnString("postgres", "postgres"), Fstab: folder + "/fstab", StateDir: folder + "/state"}
	if err := os.WriteFile(target.Fstab, nil, 0o644); err != nil {
		fmt.Println(err)
		return
	}

	spec := provision.Spec{Size: 64 << 20, Roles: []string{"public"}}
	for range 2 {
		plan, err := target.PlanSetup(ctx, spec)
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
