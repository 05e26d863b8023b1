package files

import "github.com/pgtempest/pgtempest/internal/pg/slots"

// A Holding is the temp-table files that one session is charged with.
type Holding struct {
	InRAM, OnDisk Usage
	// Complete is false if the session may hold more than this, apart from small files that it has made since the count.
	Complete bool
}

// An Attribution divides the counted files among the sessions.
type Attribution struct {
	Holdings []Holding // one for each session, in their order
	Leftover Usage     // of sessions that have ended
	Unknown  Usage     // of sessions that cannot be told apart, or that have just begun
}

// Attribute charges the files of each slot to the session that has the slot.
func Attribute(sessions []slots.Backend, all ...Counts) Attribution {
	type key struct {
		database uint32
		slot     int32
	}
	a := Attribution{Holdings: make([]Holding, len(sessions))}
	bySlot := make(map[key]int, len(sessions))
	for i, session := range sessions {
		if slot, certain := session.Slot(); certain {
			bySlot[key{session.Database, slot}] = i
		}
		a.Holdings[i].Complete = true
	}
	isNew, grows := make([]bool, len(sessions)), make([]bool, len(sessions))
	for _, counts := range all {
		for i, session := range sessions {
			isNew[i] = isNew[i] || session.Started.After(counts.Connected.At)
		}
		for _, dir := range counts.Dirs {
			for slot, used := range dir.slots {
				i, found := bySlot[key{dir.Database, slot}]
				found = found && sessions[i].CouldHaveWritten(used.newest)
				switch {
				case found && !sessions[i].Started.After(counts.Connected.At):
					a.Holdings[i].add(dir.InRAM, used.Usage)
				case found && used.fresh.Files > 0 && used.freshAt.After(sessions[i].Started):
					// The session began after the count, whose files were those of an earlier one.
					a.Holdings[i].add(dir.InRAM, used.fresh)
					a.Unknown.Add(Usage{max(0, used.Files-used.fresh.Files), used.Bytes - used.fresh.Bytes})
					grows[i] = true
				default:
					a.addUnowned(sessions, counts.Connected, dir.Database, slot, used)
				}
			}
		}
	}
	for i := range sessions {
		a.Holdings[i].Complete = a.Holdings[i].Complete && (!isNew[i] || grows[i])
	}
	return a
}

func (h *Holding) add(inRAM bool, more Usage) {
	if inRAM {
		h.InRAM.Add(more)
	} else {
		h.OnDisk.Add(more)
	}
}

func (a *Attribution) addUnowned(sessions []slots.Backend, connected slots.List, database uint32, slot int32, used *slotUsage) {
	if _, verdict := connected.Owner(database, slot, used.newest); verdict == slots.Leftover {
		a.Leftover.Add(used.Usage)
		return
	}
	a.Unknown.Add(used.Usage)
	for i, session := range sessions {
		if _, certain := session.Slot(); !certain && session.MayHold(database, slot) {
			a.Holdings[i].Complete = false
		}
	}
}
