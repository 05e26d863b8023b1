package ramdisk

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/host/memory"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
	"github.com/pgtempest/pgtempest/provision/internal/observe"
)

// A CheckStatus is the outcome of a [Check].
type CheckStatus int

// Only a Failed check stands in the way of every setup.
const (
	Passed CheckStatus = iota
	Warned
	Failed
)

// A Check is one thing that setup depends on. The Detail of one that did not
// pass gives the cause and the next step.
type Check struct {
	Name, Detail string
	Status       CheckStatus
}

// A Survey is what to know before choosing a [Spec]. After a Failed check, the
// rest may be incomplete.
type Survey struct {
	Checks    []Check
	Proposal  Spec
	Databases []string
	InRAM     []string // those of Databases that are set up already

	SizeReason, RolesReason, LocationReason string

	Memory   int64 // that the server can use, of which a percentage is taken
	Existing bool  // there is a setup already, stored or made by hand
}

// TakeSurvey checks the server and the host, and proposes a Spec for a database, or
// for the connection's if that is empty. It changes nothing.
func TakeSurvey(ctx context.Context, t provision.Target, database string) (Survey, error) {
	if database != "" {
		t.Server = t.Server.In(database)
	}
	s := &surveyor{observer: &observer{Observer: observe.New(t, t.DB("setup"))}}
	defer s.DB.Close()
	for _, part := range observe.All {
		detail, err := part.Read(s.Observer, ctx)
		err = s.check(part.Name, detail, err, Failed)
		if err != nil || s.failed() {
			return s.found, err
		}
	}
	for _, d := range s.Databases {
		if d.Connectable && d.Name != "template1" {
			s.found.Databases = append(s.found.Databases, d.Name)
		}
	}
	err := s.check("Privileges", "this account may mount, and replace fstab", cmp.Or(checkPrivileges(t), checkFstabWritable(s.Fstab)), Failed)
	for _, stage := range []func(context.Context) error{s.proposePlace, s.proposeUse, s.checkConfiguration, s.checkReplication} {
		if err == nil {
			err = stage(ctx)
		}
	}
	return s.found, err
}

type surveyor struct {
	*observer
	place setup.Place
	found Survey
}

// check records an outcome, with the given status for a refusal, and returns any other error.
func (s *surveyor) check(name, detail string, err error, refused CheckStatus) error {
	check := Check{Name: name, Detail: detail}
	if refusal, ok := errors.AsType[*provision.RefusalError](err); ok {
		check.Detail, check.Status = refusal.Error(), refused
	} else if err != nil {
		return err
	}
	s.found.Checks = append(s.found.Checks, check)
	return nil
}

func (s *surveyor) failed() bool {
	return slices.ContainsFunc(s.found.Checks, func(c Check) bool { return c.Status == Failed })
}

// proposePlace only warns, since another location may do.
func (s *surveyor) proposePlace(ctx context.Context) (err error) {
	if s.place, s.found.LocationReason, err = s.choosePlace(ctx, Spec{}); err == nil {
		err = s.checkPlace(ctx, s.place)
	}
	if err == nil {
		if refusal := checkSpillRoom(s.place); refusal != nil {
			err = refusal
		}
	}
	s.place.Observed, s.place.Name = &s.Observed, cmp.Or(s.place.Name, setup.DefaultName) // it is empty after a refusal
	s.found.Existing = s.place.Stored != nil || s.place.Tablespace != nil
	return s.check("Location", s.place.Location, err, Warned)
}

func (s *surveyor) proposeUse(ctx context.Context) error {
	usable, err := memory.Of(ctx, s.Process)
	if err != nil {
		return err
	}
	wanted, err := s.Checker.Wanted(ctx, s.place)
	if err != nil {
		return err
	}
	database, proposal := *s.DatabaseNamed(s.Database), &s.found.Proposal
	disk, _ := s.place.DiskOf(database)
	*proposal = Spec{
		Databases: []string{database.Name}, Location: s.place.Location, Name: s.place.Name,
		MayGrow: disk.MayGrow, Guard: new(!wanted.NoGuard), NoService: new(wanted.NoService),
	}
	s.found.Memory, s.found.InRAM = usable.Total, wanted.DatabaseNames()
	if proposal.Size, s.found.SizeReason, err = proposeSize(ctx, s.place, database); err != nil {
		return err
	}
	if s.place.StoredDatabase(database) != nil && len(wanted.Roles) > 0 {
		proposal.Roles, s.found.RolesReason = wanted.RoleNames(), "as it is set up"
		return nil
	}
	proposal.Roles, s.found.RolesReason, err = proposeRoles(ctx, s.DB, database.Name)
	return err
}

func (s *surveyor) checkConfiguration(ctx context.Context) error {
	var trial provision.Plan
	wanted := setup.Wanted{
		Disks: []setup.Disk{{Database: *s.DatabaseNamed(s.Database)}},
		Roles: lists.Map(s.found.Proposal.Roles, func(name string) setup.Role { return setup.Role{Name: name} }),
	}
	err := (&switcher{planner: planner{Place: s.place, db: s.DB, plan: &trial}}).planOn(ctx, wanted)
	switch {
	case err != nil || len(trial.Warnings) == 0:
		return s.check("Configuration", "no other tool manages temp_tablespaces, and no change waits for a reload", err, Failed)
	case trial.Has("hand-over"):
		const detail = "somebody else owns temp_tablespaces: the plan says what to set, and waits for it"
		s.found.Checks = append(s.found.Checks, Check{"Configuration", detail, Warned})
	default:
		s.found.Checks = append(s.found.Checks, Check{"Configuration", strings.Join(trial.Warnings, " "), Warned})
	}
	return nil
}

func (s *surveyor) checkReplication(ctx context.Context) error {
	replicas, err := replicasOf(ctx, s.DB)
	check := Check{Name: "Replication", Detail: "no standby, replication slot or WAL archive"}
	switch {
	case s.Standby:
		check.Detail, check.Status = "this is a standby: setup prepares its host, and needs the primary's location", Warned
	case len(replicas) > 0 && s.place.IsSetUp(*s.DatabaseNamed(s.Database)):
		check.Detail = "this database is set up already, so the standbys need nothing new"
	case len(replicas) > 0:
		check.Detail, check.Status = "each of these must be prepared first: "+lists.Brief(replicas), Warned
	}
	s.found.Checks = append(s.found.Checks, check)
	return err
}
