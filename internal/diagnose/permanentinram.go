package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/text/advice"
	"github.com/pgtempest/pgtempest/internal/text/quote"
	"github.com/pgtempest/pgtempest/pgstat"
)

// PermanentInRAM is the id of permanent data in a tablespace that has a RAM disk.
const PermanentInRAM = "permanent-in-ram"

func init() {
	register(rule{
		id: PermanentInRAM, priority: dataLoss, scope: anyDatabase, check: permanentInRAM,
		about:        "A permanent table or index is in the RAM disk's tablespace, where a reboot can destroy it",
		whyUnchecked: func(s Subject) *pgstat.Reason { return s.Permanent.Missing },
	})
}

func permanentInRAM(s Subject) (Finding, bool) {
	objects := filter(s.Permanent.OrZero(), func(o pgstat.PermanentObject) bool { return s.covers(o.Database) })
	if len(objects) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Remedy: advice.Remedy{moveOut(s, objects[0].Database), advice.Text("Until then, do not reboot and do not unmount.")},
		Risk:   "The move copies the object, and locks it against reads and writes meanwhile.",
	}
	if s.Server.OrZero().InRecovery {
		f.adviseFirst("A standby cannot move them: do this on its primary.")
	}
	inRAM := filter(objects, func(o pgstat.PermanentObject) bool { return o.InRAM })
	onDisk := filter(objects, func(o pgstat.PermanentObject) bool { return !o.InRAM })
	if len(inRAM) > 0 {
		f.Severity = Critical
		f.Summary = "Permanent data in RAM will be lost at reboot: " + nameObjects(inRAM)
		f.Cost = "A reboot or an unmount destroys it, and it may then read back short with no error."
	} else {
		f.Severity = Warning
		f.Summary = "Permanent data in the temp tablespace: " + nameObjects(onDisk)
		f.Cost = "It is on disk, but it keeps the tablespace from being dropped, and its database from getting a RAM disk."
	}
	var lines []string
	for _, o := range inRAM {
		lines = append(lines, fmt.Sprintf("%s, of database %s, is on the tmpfs", o.Name, o.Database))
	}
	for _, o := range onDisk {
		lines = append(lines, fmt.Sprintf("%s, of database %s, is on the disk beneath", o.Name, o.Database))
	}
	f.noteEach(lines)
	return f, true
}

func nameObjects(objects []pgstat.PermanentObject) string {
	name := objects[0].Name + " in " + objects[0].Database
	if len(objects) > 1 {
		name += fmt.Sprintf(" and %d more", len(objects)-1)
	}
	return name
}

func moveOut(s Subject, database string) advice.SQL {
	disk, has := ramDiskOf(s, database)
	disks := s.RAMDisks.OrZero()
	if !has && len(disks) > 0 {
		disk = disks[0]
	}
	if slices.ContainsFunc(s.Permanent.Value, func(o pgstat.PermanentObject) bool {
		return o.Database == database && o.Name == pgstat.WholeDatabase
	}) {
		return advice.SQL{
			Before:     "Close its sessions, and run this in another database:",
			Statements: "ALTER DATABASE " + quote.Identifier(database) + " SET TABLESPACE pg_default;",
		}
	}
	var statements []string
	for _, kind := range []string{"TABLE", "INDEX", "MATERIALIZED VIEW"} {
		statements = append(statements,
			fmt.Sprintf("ALTER %s ALL IN TABLESPACE %s SET TABLESPACE pg_default;", kind, quote.Identifier(disk.Tablespace)))
	}
	return advice.SQL{
		Before:     "Run this in database " + database + ". It leaves temp tables where they are:",
		Statements: strings.Join(statements, " "),
	}
}
