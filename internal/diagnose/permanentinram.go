package diagnose

import (
	"fmt"

	"github.com/pgtempest/pgtempest/pgstat"
)

// PermanentInRAM is the id of lasting data in a tablespace that has a RAM disk.
const PermanentInRAM = "permanent-in-ram"

func init() {
	register(rule{
		id: PermanentInRAM, stake: data, check: permanentInRAM,
		blind: func(s pgstat.Snapshot) string { return s.Lasting.Problem },
	})
}

func permanentInRAM(s pgstat.Snapshot) (Finding, bool) {
	objects := known(s.Lasting)
	if len(objects) == 0 {
		return Finding{}, false
	}
	f := Finding{
		Remedy: "In the database named, move each one out: ALTER TABLE name SET TABLESPACE pg_default " +
			"(or ALTER INDEX, ALTER MATERIALIZED VIEW, ALTER DATABASE). " +
			"SELECT pg_filenode_relation(oid, FILE) FROM pg_tablespace names a file. Until then, neither reboot nor unmount.",
		Risk: "The move copies the object, and locks it against reads and writes meanwhile.",
	}
	inRAM := filter(objects, func(o pgstat.LastingObject) bool { return o.InRAM })
	onDisk := filter(objects, func(o pgstat.LastingObject) bool { return !o.InRAM })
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

func nameObjects(objects []pgstat.LastingObject) string {
	name := objects[0].Name + " in " + objects[0].Database
	if len(objects) > 1 {
		name += fmt.Sprintf(" and %d more", len(objects)-1)
	}
	return name
}
