package symbols

import (
	"debug/elf"
	"encoding/binary"
	"sort"
)

// This file reads .eh_frame, which says for each instruction where the caller's frame is.
// Stripping keeps it. Only what compilers write for amd64 is understood.

// DWARF's numbers for the registers.
const (
	registerBP = 6
	registerSP = 7
	registerIP = 16
)

// A frameRule finds the caller. Its stack pointer is register+offset, and the return address lies just beneath that.
type frameRule struct {
	register uint64
	offset   int64
	savedBP  int64 // from the caller's stack pointer; zero if BP is unchanged
	last     bool  // there is no caller
}

var (
	atEntry        = frameRule{register: registerSP, offset: 8}
	byFramePointer = frameRule{register: registerBP, offset: 16, savedBP: -16}
)

type frameTable struct {
	index        []byte // sorted pairs: a function's start and its entry, both from indexAddress
	indexAddress uint64
	data         []byte
	dataAddress  uint64
}

func readFrameTable(f limitedFile, header elf.Prog64, segments []elf.Prog64) frameTable {
	const usualEncodings = "\x01\x1b\x03\x3b"
	index := f.read(header.Off, header.Filesz)
	if len(index) < 12 || string(index[:4]) != usualEncodings {
		return frameTable{}
	}
	t := frameTable{index: index[12:], indexAddress: header.Vaddr, dataAddress: header.Vaddr + 4 + relative(index[4:])}
	for _, segment := range segments {
		if skip := t.dataAddress - segment.Vaddr; skip < segment.Filesz {
			const largest = 16 << 20
			t.data = f.read(segment.Off+skip, min(segment.Filesz-skip, largest))
			break
		}
	}
	return t
}

func relative(field []byte) uint64 { return uint64(int32(binary.LittleEndian.Uint32(field))) }

// entry returns the body of the entry at an offset. It is empty if there is none.
func (t frameTable) entry(offset uint64) cursor {
	const longest = 64 << 10
	c := cursor(t.data)
	c.take(offset)
	return c.take(min(c.fixed(4), longest))
}

// ruleAt guesses that code with no entry keeps a frame pointer, as the vDSO and compiled queries do.
func (t frameTable) ruleAt(address uint64) frameRule {
	startOf := func(i int) uint64 { return t.indexAddress + relative(t.index[8*i:]) }
	i := sort.Search(len(t.index)/8, func(i int) bool { return startOf(i) > address }) - 1
	if i < 0 {
		return byFramePointer
	}
	offset := t.indexAddress + relative(t.index[8*i+4:]) - t.dataAddress
	function := t.entry(offset)
	common := t.entry(offset + 4 - function.fixed(4))
	function.take(4) // its start, which the index gave
	if size := function.fixed(4); address-startOf(i) >= size {
		return byFramePointer
	}
	function.take(function.unsigned()) // the augmentation

	common.take(5) // the id and the version
	for common.fixed(1) != 0 {
		continue // the augmentation's letters
	}
	program := frameProgram{codeUnit: common.unsigned(), dataUnit: common.signed(), left: address - startOf(i), rule: atEntry}
	common.unsigned() // the return address's register
	common.take(common.unsigned())
	program.run(common)
	program.run(function)
	return program.rule
}

// A frameProgram runs call frame instructions up to one address.
type frameProgram struct {
	codeUnit uint64
	dataUnit int64
	left     uint64 // bytes of code before that address
	rule     frameRule
	saved    []frameRule
}

func (p *frameProgram) run(code cursor) {
	for len(code) > 0 {
		advance := p.step(&code) * p.codeUnit
		if advance > p.left {
			return
		}
		p.left -= advance
	}
}

// step runs one instruction, and returns by how much it moves on in the code. The names are those of DW_CFA_*.
func (p *frameProgram) step(c *cursor) (advance uint64) {
	switch op := c.fixed(1); {
	case op>>6 == 1: // advance_loc
		return op & 0x3f
	case op>>6 == 2: // offset
		p.save(op&0x3f, int64(c.unsigned()))
	case op>>6 == 3: // restore
		p.save(op&0x3f, 0)
	case op == 0x00: // nop
	case op >= 0x02 && op <= 0x04: // advance_loc1, 2 and 4
		return c.fixed(1 << (op - 2))
	case op == 0x05: // offset_extended
		p.save(c.unsigned(), int64(c.unsigned()))
	case op == 0x06, op == 0x08: // restore_extended, same_value
		p.save(c.unsigned(), 0)
	case op == 0x07: // undefined
		p.rule.last = c.unsigned() == registerIP || p.rule.last
	case op == 0x09: // register
		p.save(c.unsigned(), 0)
		c.unsigned()
	case op == 0x0a: // remember_state
		p.saved = append(p.saved, p.rule)
	case op == 0x0b && len(p.saved) > 0: // restore_state
		p.rule, p.saved = p.saved[len(p.saved)-1], p.saved[:len(p.saved)-1]
	case op == 0x0c: // def_cfa
		p.rule.register, p.rule.offset = c.unsigned(), int64(c.unsigned())
	case op == 0x0d: // def_cfa_register
		p.rule.register = c.unsigned()
	case op == 0x0e: // def_cfa_offset
		p.rule.offset = int64(c.unsigned())
	case op == 0x0f: // def_cfa_expression: nearly always the jump to a library's function
		c.take(c.unsigned())
		p.rule = atEntry
	case op == 0x11: // offset_extended_sf
		p.save(c.unsigned(), c.signed())
	case op == 0x2e: // GNU_args_size
		c.unsigned()
	default:
		p.rule.last, *c = true, nil
	}
	return 0
}

func (p *frameProgram) save(register uint64, units int64) {
	if register == registerBP {
		p.rule.savedBP = units * p.dataUnit
	}
}

// A cursor reads from the front of some bytes. Past their end it reads zeros.
type cursor []byte

func (c *cursor) take(n uint64) (taken cursor) {
	n = min(n, uint64(len(*c)))
	taken, *c = (*c)[:n], (*c)[n:]
	return taken
}

func (c *cursor) fixed(size uint64) uint64 {
	var word [8]byte
	copy(word[:], c.take(size))
	return binary.LittleEndian.Uint64(word[:])
}

func (c *cursor) unsigned() uint64 {
	value, size := binary.Uvarint(*c)
	c.take(uint64(max(size, 1)))
	return value
}

func (c *cursor) signed() int64 {
	before := len(*c)
	value := c.unsigned()
	unused := max(64-7*(before-len(*c)), 0)
	return int64(value) << unused >> unused
}
