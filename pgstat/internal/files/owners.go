package files

import "github.com/pgtempest/pgtempest/internal/pg/slots"

// A Slot is the number in a temp file's name, with its database. One session has it at a time.
type Slot struct {
	Database uint32
	Number   int32
}

// Owners is the one index that says whose a temp file is.
type Owners struct {
	Sessions  []slots.Backend
	certain   map[Slot]int
	uncertain []int
}

// NewOwners indexes sessions by their slots.
func NewOwners(sessions []slots.Backend) Owners {
	o := Owners{Sessions: sessions, certain: make(map[Slot]int, len(sessions))}
	for i, session := range sessions {
		if number, certain := session.Slot(); certain {
			o.certain[Slot{session.Database, number}] = i
		} else {
			o.uncertain = append(o.uncertain, i)
		}
	}
	return o
}

// Of returns the index of the session that is known to have a slot.
func (o Owners) Of(slot Slot) (index int, known bool) {
	index, known = o.certain[slot]
	return index, known
}

// Suspects returns the indexes of the sessions whose slots are not certain, and that may have this one.
func (o Owners) Suspects(slot Slot) (indexes []int) {
	for _, i := range o.uncertain {
		if o.Sessions[i].MayHold(slot.Database, slot.Number) {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// A Holding is the temp-table files that one session is charged with.
type Holding struct {
	InRAM, OnDisk Usage
	// Incomplete is set if the session may hold more than this, apart from small files that it has made since the count.
	Incomplete bool
}

// Unowned is the files that no session is charged with.
type Unowned struct {
	Leftover Usage // of sessions that have ended
	Unknown  Usage // of sessions that cannot be told apart, or that have just begun
}

// An Attribution divides the counted files among the sessions.
type Attribution struct {
	Holdings []Holding // one for each session, in their order
	Unowned
	ByDatabase map[uint32]Unowned
}

// Attribute charges the files of each slot to the session that has the slot.
func (o Owners) Attribute(all ...Counts) Attribution {
	a := Attribution{Holdings: make([]Holding, len(o.Sessions)), ByDatabase: map[uint32]Unowned{}}
	followed := map[int]bool{} // new sessions whose growth was seen
	for _, counts := range all {
		for _, dir := range counts.Dirs {
			for number, used := range dir.slots {
				slot := Slot{dir.Database, number}
				i, found := o.Of(slot)
				found = found && o.Sessions[i].CouldHaveWritten(used.newest)
				switch {
				case found && !o.Sessions[i].Started.After(counts.Connected.At):
					a.Holdings[i].add(dir.InRAM, used.Usage)
				case found && used.fresh.Files > 0 && used.freshAt.After(o.Sessions[i].Started):
					// The session began after the count, whose files were those of an earlier one.
					a.Holdings[i].add(dir.InRAM, used.fresh)
					earlier := Usage{Files: max(0, used.Files-used.fresh.Files), Bytes: used.Bytes - used.fresh.Bytes}
					a.addUnowned(dir.Database, Unowned{Unknown: earlier})
					followed[i] = true
				default:
					a.addOwnerless(o, counts.Connected, slot, used)
				}
			}
		}
	}
	for _, counts := range all {
		for i, session := range o.Sessions {
			if session.Started.After(counts.Connected.At) && !followed[i] {
				a.Holdings[i].Incomplete = true
			}
		}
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

// addOwnerless goes by who was connected at the count: only that can prove that the owner has ended.
func (a *Attribution) addOwnerless(o Owners, connected slots.List, slot Slot, used *slotUsage) {
	if _, verdict := connected.Owner(slot.Database, slot.Number, used.newest); verdict == slots.Leftover {
		a.addUnowned(slot.Database, Unowned{Leftover: used.Usage})
		return
	}
	a.addUnowned(slot.Database, Unowned{Unknown: used.Usage})
	for _, i := range o.Suspects(slot) {
		a.Holdings[i].Incomplete = true
	}
}

func (a *Attribution) addUnowned(database uint32, more Unowned) {
	its := a.ByDatabase[database]
	for _, sum := range []*Unowned{&a.Unowned, &its} {
		sum.Leftover.Add(more.Leftover)
		sum.Unknown.Add(more.Unknown)
	}
	a.ByDatabase[database] = its
}
