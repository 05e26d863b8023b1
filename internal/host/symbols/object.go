package symbols

import (
	"debug/elf"
	"encoding/binary"
	"io"
	"strings"
)

// An object is a program or a library. Its addresses are those in the file's headers.
type object struct {
	functions Table
	segments  []elf.Prog64
	frames    frameTable
}

// A limitedFile gives up once a budget of bytes has been read.
type limitedFile struct {
	file   io.ReaderAt
	budget *uint64
}

// read returns nil if the bytes are not all there.
func (f limitedFile) read(offset, size uint64) []byte {
	if size > *f.budget {
		return nil
	}
	*f.budget -= size
	data := make([]byte, size)
	if _, err := f.file.ReadAt(data, int64(offset)); err != nil {
		return nil
	}
	return data
}

func readAll[T any](f limitedFile, offset uint64, count uint16) []T {
	values := make([]T, count)
	_, err := binary.Decode(f.read(offset, uint64(binary.Size(values))), binary.LittleEndian, values)
	if err != nil {
		return nil
	}
	return values
}

// readObject reads the headers itself, because [elf.NewFile] has no limits and unpacks compressed sections.
func readObject(f limitedFile) *object {
	o := &object{}
	headers := readAll[elf.Header64](f, 0, 1)
	const littleEndian64 = elf.ELFMAG + "\x02\x01"
	const mostSegments = 64
	if headers == nil || !strings.HasPrefix(string(headers[0].Ident[:]), littleEndian64) {
		return o
	}
	var frameIndex elf.Prog64
	for _, segment := range readAll[elf.Prog64](f, headers[0].Phoff, min(headers[0].Phnum, mostSegments)) {
		switch elf.ProgType(segment.Type) {
		case elf.PT_LOAD:
			o.segments = append(o.segments, segment)
		case elf.PT_GNU_EH_FRAME:
			frameIndex = segment
		}
	}
	o.functions = readFunctions(f, readAll[elf.Section64](f, headers[0].Shoff, headers[0].Shnum))
	o.frames = readFrameTable(f, frameIndex, o.segments)
	return o
}

// readFunctions uses the full symbol table, or the exported functions of a stripped file.
func readFunctions(f limitedFile, sections []elf.Section64) Table {
	var table elf.Section64
	for _, section := range sections {
		kind := elf.SectionType(section.Type)
		if kind == elf.SHT_SYMTAB || kind == elf.SHT_DYNSYM && table.Size == 0 {
			table = section
		}
	}
	if int(table.Link) >= len(sections) {
		return Table{}
	}
	names := string(f.read(sections[table.Link].Off, sections[table.Link].Size))
	var symbols []symbol
	for entry := f.read(table.Off, table.Size); len(entry) >= elf.Sym64Size; entry = entry[elf.Sym64Size:] {
		at, start, size := int(binary.LittleEndian.Uint32(entry)), binary.LittleEndian.Uint64(entry[8:]), binary.LittleEndian.Uint64(entry[16:])
		if elf.ST_TYPE(entry[4]) == elf.STT_FUNC && size > 0 && at < len(names) {
			const longestName = 100
			name, _, _ := strings.Cut(names[at:min(at+longestName, len(names))], "\x00")
			symbols = append(symbols, symbol{start, start + size, name})
		}
	}
	return newTable(symbols)
}

// addressOf turns an offset in the file into an address.
func (o *object) addressOf(offset uint64) (uint64, bool) {
	for _, segment := range o.segments {
		if offset-segment.Off < segment.Filesz {
			return offset - segment.Off + segment.Vaddr, true
		}
	}
	return 0, false
}
