package ramdisk

import (
	"context"
	"fmt"
	"slices"

	"github.com/pgtempest/pgtempest/internal/host/safedir"
	"github.com/pgtempest/pgtempest/internal/host/selinux"
	"github.com/pgtempest/pgtempest/internal/setup"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/internal/text/quote"
)

// planSELinuxRules adds all of them in one step, since each change rebuilds the whole policy.
func (s *setupPlanner) planSELinuxRules(_ context.Context, gaps setup.Gaps) error {
	modules := lists.Map(gaps, func(gap setup.Gap) selinux.Module { return gap.Module })
	const title = "Add to the SELinux policy what a boot and a relabel need (this can take a minute)"
	s.plan.Do("selinux-policy", title, selinux.InstallLines(modules), func(ctx context.Context) error {
		err := selinux.Install(ctx, modules)
		if err != nil || !s.SELinux.Confined() {
			return err
		}
		label, err := selinux.Default(ctx, s.Location)
		if s.SELinux.Denies(label) {
			err = fmt.Errorf("another rule still gives %s the type %s: "+
				"find it with semanage fcontext -l -C and change it, or run setup with another --location",
				s.Location, label.Type())
		}
		return err
	})
	return nil
}

func (s *setupPlanner) planSELinuxLabel(context.Context, setup.Gaps) error {
	if s.record.Borrowed != nil && s.record.BorrowedLabel == "" {
		s.record.BorrowedLabel = string(selinux.OfFile(s.Location))
	}
	line := quote.Shell("chcon", "-R", string(s.SELinux.Files), s.Location)
	s.plan.Do("selinux-label", "Give the tablespace the SELinux label of the data directory", []string{line},
		func(context.Context) error { return selinux.Relabel(s.Location, s.SELinux.Files) })
	return nil
}

// planSELinux takes back the label and the rules, except those that a server still needs.
func (u *undoPlanner) planSELinux(ctx context.Context) {
	if !selinux.Enabled() {
		return
	}
	locationStays := u.Standby || slices.ContainsFunc(u.Neighbours(), u.UsedBy)
	former := selinux.Label(u.record.BorrowedLabel)
	if former != "" && !locationStays {
		line := quote.Shell("chcon", "-R", string(former), u.Location)
		u.plan.Do("selinux-label", "Give the directory its former SELinux label", []string{line},
			func(context.Context) error { return safedir.IgnoreMissing(selinux.Relabel(u.Location, former)) })
	}
	installed, err := selinux.Installed(ctx)
	if err != nil {
		u.plan.Warn("Undo cannot tell whether setup added to the SELinux policy: %v. Remove any module named pgtempest_* with semodule -r.", err)
	}
	var unneeded []string
	for _, name := range installed {
		switch ours := name == selinux.PathModuleName(u.Location); {
		case ours && locationStays:
			u.plan.Note("The SELinux rule for %s stays. Once that directory is gone: %s", u.Location, selinux.RemoveLine([]string{name}))
		case ours, selinux.IsMountModule(name) && u.IsLastInFstab():
			unneeded = append(unneeded, name)
		}
	}
	if len(unneeded) > 0 {
		const title = "Take setup's rules out of the SELinux policy (this can take a minute)"
		u.plan.Do("selinux-policy", title, []string{selinux.RemoveLine(unneeded)},
			func(ctx context.Context) error { return selinux.Remove(ctx, unneeded) })
	}
}
