package symbols

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/perf"
)

// A Frame is one function on a stack.
type Frame struct {
	Function string // empty if it has no name
	File     string // the last part of the path of its program or library
}

// A Program is the code of a process and of its forks, which have it at the same addresses.
type Program struct {
	parent  int // the shared files are read through it, since a fork may have ended
	shared  []mapping
	own     map[int][]mapping // of the forks that have loaded more libraries
	objects map[fileID]*object
	sites   map[uint64]site // for addresses in shared
	budget  uint64
}

type fileID struct{ device, inode string }

type mapping struct {
	start, end, offset uint64
	id                 fileID
	path               string
}

// A site is what is known of one address.
type site struct {
	Frame
	rule frameRule
}

// Open finds the code of a process. It reads each file when an address in it is first met.
func Open(pid int) (*Program, error) {
	const bytesOfAllFiles = 96 << 20
	shared, err := readMappings(pid)
	if err != nil {
		return nil, err
	}
	p := &Program{
		parent: pid, shared: shared, budget: bytesOfAllFiles,
		own: map[int][]mapping{}, objects: map[fileID]*object{}, sites: map[uint64]site{},
	}
	// The program itself comes first. Without it nothing could be told apart.
	if len(shared) == 0 || len(p.object(pid, shared[0]).functions.symbols) == 0 {
		return nil, fmt.Errorf("the program of process %d cannot be read, or names no function", pid)
	}
	return p, nil
}

func readMappings(pid int) ([]mapping, error) {
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/maps")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	listing, err := io.ReadAll(io.LimitReader(file, 1<<20))
	var mappings []mapping
	for line := range strings.Lines(string(listing)) {
		fields := strings.SplitN(line, " ", 6)
		if len(fields) < 6 || !strings.Contains(fields[1], "x") {
			continue
		}
		m := mapping{id: fileID{strings.Clone(fields[3]), strings.Clone(fields[4])}, path: strings.Clone(strings.TrimSpace(fields[5]))}
		_, err := fmt.Sscanf(fields[0]+" "+fields[2], "%x-%x %x", &m.start, &m.end, &m.offset)
		if err == nil {
			mappings = append(mappings, m)
		}
	}
	return mappings, err
}

func (p *Program) object(pid int, m mapping) *object {
	if o, ok := p.objects[m.id]; ok {
		return o
	}
	file, err := openMapped(pid, m)
	if err != nil {
		return &object{} // another process may still have it
	}
	defer file.Close()
	p.objects[m.id] = readObject(limitedFile{file, &p.budget})
	return p.objects[m.id]
}

// openMapped opens the very file that is mapped, also in another mount namespace, or after an upgrade has deleted it.
// It opens no device or pipe, and no other file that has been put in its place.
func openMapped(pid int, m mapping) (*os.File, error) {
	proc := "/proc/" + strconv.Itoa(pid)
	handle, err := unix.Open(fmt.Sprintf("%s/map_files/%x-%x", proc, m.start, m.end), unix.O_PATH|unix.O_CLOEXEC, 0)
	byName := err != nil // map_files needs CAP_SYS_ADMIN
	if byName {
		handle, err = unix.Open(proc+"/root"+m.path, unix.O_PATH|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
		if err != nil {
			return nil, err
		}
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if unix.Fstat(handle, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || byName && strconv.FormatUint(stat.Ino, 10) != m.id.inode {
		return nil, fmt.Errorf("%s is not the file that is mapped", m.path)
	}
	return os.OpenFile("/proc/self/fd/"+strconv.Itoa(handle), os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// site reports false for an address that is in no code.
func (p *Program) site(pid int, address uint64) (site, bool) {
	if s, ok := p.sites[address]; ok {
		return s, true
	}
	if s, ok := p.siteIn(p.shared, p.parent, address); ok {
		p.sites[address] = s
		return s, true
	}
	own, listed := p.own[pid]
	if !listed {
		const mostForks = 4096
		if len(p.own) >= mostForks {
			clear(p.own)
		}
		own, _ = readMappings(pid) // it may have ended
		p.own[pid] = own
	}
	return p.siteIn(own, pid, address)
}

func (p *Program) siteIn(mappings []mapping, pid int, address uint64) (site, bool) {
	for _, m := range mappings {
		if address < m.start || address >= m.end {
			continue
		}
		s, o := site{Frame{File: path.Base(strings.TrimSuffix(m.path, " (deleted)"))}, byFramePointer}, p.object(pid, m)
		if inFile, ok := o.addressOf(address - m.start + m.offset); ok {
			s.Function, s.rule = o.functions.Name(inFile), o.frames.ruleAt(inFile)
		}
		return s, true
	}
	return site{}, false
}

// Stack appends the user frames of a sample, the innermost first. Where the copy of the stack
// ends, as it does beneath TOAST's large frames, it goes on with the frame pointers.
func (p *Program) Stack(frames []Frame, sample *perf.Sample) []Frame {
	chain := sample.User
	if sample.IP != 0 {
		var last uint64
		frames, last = p.unwind(frames, sample.PID, sample.IP, sample.SP, sample.BP, sample.Stack)
		at := slices.IndexFunc(chain, func(address uint64) bool { return address == last || address == last+1 })
		if at >= 0 {
			chain = chain[at+1:]
		} else {
			chain = nil
		}
	}
	for _, address := range chain {
		if len(frames) > 0 {
			address-- // a return address may lie just past its function
		}
		s, _ := p.site(sample.PID, address)
		frames = append(frames, s.Frame)
	}
	return frames
}

// unwind follows an amd64 stack. It also returns an address in the last frame.
func (p *Program) unwind(frames []Frame, pid int, ip, sp, bp uint64, stack []byte) ([]Frame, uint64) {
	bottom := sp
	load := func(address uint64) (uint64, bool) {
		at := address - bottom
		if at < uint64(len(stack)) && at+8 <= uint64(len(stack)) {
			return binary.LittleEndian.Uint64(stack[at:]), true
		}
		return 0, false
	}
	const deepest = 256
	for range deepest {
		s, ok := p.site(pid, ip)
		if !ok {
			s.rule = byFramePointer
		}
		frames = append(frames, s.Frame)
		callerSP := sp + uint64(s.rule.offset)
		if s.rule.register == registerBP {
			callerSP = bp + uint64(s.rule.offset)
		}
		returnTo, ok := load(callerSP - 8)
		if !ok || s.rule.last || callerSP <= sp || s.rule.register != registerBP && s.rule.register != registerSP {
			break
		}
		// In an epilogue the saved BP is beneath the copy, and is back in its register.
		saved, ok := load(callerSP + uint64(s.rule.savedBP))
		if ok && s.rule.savedBP != 0 {
			bp = saved
		}
		ip, sp = returnTo-1, callerSP
	}
	return frames, ip
}
