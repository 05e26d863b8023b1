package pgstat

import "github.com/pgtempest/pgtempest/internal/roster"

// attribute charges each slot's files to its session, and returns what is left.
func attribute(sessions []Session, list sessionList, censuses ...Section[census]) Ownership {
	a := attribution{sessions: sessions, list: list, bySlot: make(map[slotKey]int, len(sessions))}
	for i := range sessions {
		member := list.roster.Members[list.places[i]]
		if slot, certain := member.Slot(); certain {
			a.bySlot[slotKey{member.Database, slot}] = i
		}
		sessions[i].TempKnown = true
	}
	for _, taken := range censuses {
		for i := range sessions {
			if !taken.Known() || sessions[i].Started.After(taken.Value.before.At) {
				sessions[i].TempKnown = false
			}
		}
		for _, dir := range taken.Value.dirs {
			a.rest.EmptiedInPlace += dir.emptied
			for slot, used := range dir.slots {
				a.charge(taken.Value.before, dir, slot, used)
			}
		}
	}
	return a.rest
}

type slotKey struct {
	database uint32
	slot     int32
}

type attribution struct {
	sessions []Session
	list     sessionList
	bySlot   map[slotKey]int
	rest     Ownership
}

func (a *attribution) charge(before roster.Roster, dir *dirCensus, slot int32, used *slotUsage) {
	if i, ok := a.bySlot[slotKey{dir.database, slot}]; ok {
		session := &a.sessions[i]
		if !session.Started.After(before.At) && a.list.roster.Members[a.list.places[i]].CouldHaveWritten(used.newest) {
			session.TempFiles.add(dir.inRAM, used.Files)
			session.TempBytes.add(dir.inRAM, used.Bytes)
			return
		}
	}
	if _, verdict := before.Owner(dir.database, slot, used.newest); verdict == roster.Leftover {
		a.rest.Leftover.add(used.Usage)
		return
	}
	a.rest.Unknown.add(used.Usage)
	for i := range a.sessions {
		member := a.list.roster.Members[a.list.places[i]]
		if _, certain := member.Slot(); !certain && member.Database == dir.database && member.MinSlot <= slot && slot <= member.MaxSlot {
			a.sessions[i].TempKnown = false
		}
	}
}

func (s *Split) add(inRAM bool, amount int64) {
	if inRAM {
		s.InRAM += amount
	} else {
		s.OnDisk += amount
	}
}
