package provision

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
	"github.com/pgtempest/pgtempest/provision/internal/systemd"
)

func (t Target) planFollower(ctx context.Context, p *Plan, _ postmaster.Process) error {
	return refuse("run pgtempest watch --enable", "nothing follows the server")
}

// PlanWatch is [Target.PlanService] for a ceiling alone.
func (t Target) PlanWatch(ctx context.Context, growTo int64, flags ...string) (*Plan, error) {
	return t.PlanService(ctx, ServiceOptions{GrowTo: &growTo, VacuumCatalogs: new(len(flags) > 0)})
}

type formerService struct {
	name    systemd.Service
	address struct{ Port uint16 }
}

func (Target) service() (formerService, error) { return formerService{name: systemd.ServiceOf(0)}, nil }
