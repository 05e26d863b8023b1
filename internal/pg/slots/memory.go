package slots

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/pgtempest/pgtempest/internal/host/postmaster"
)

// Memory reads a backend's slot before PostgreSQL 16 from where the backend keeps it: MyBackendId,
// a variable that the server exports for extensions. It copies those four bytes and nothing else, and does
// not stop the process. It takes root, unless the kernel lets an account look into its own processes.
type Memory struct {
	server  postmaster.Process
	address uintptr // the same in every backend, since all are forks; zero if it cannot be read
}

// Slot returns the slot of one of a server's backends.
func (m *Memory) Slot(server postmaster.Process, pid int32) (int32, bool) {
	if server != m.server {
		m.server = server
		m.address, _ = addressOf(server, "MyBackendId") // the caller has slower ways
	}
	if m.address == 0 {
		return 0, false
	}
	var value [4]byte
	_, err := unix.ProcessVMReadv(int(pid), []unix.Iovec{{Base: &value[0], Len: 4}}, []unix.RemoteIovec{{Base: m.address, Len: 4}}, 0)
	if errors.Is(err, unix.EPERM) {
		m.address = 0 // the kernel may log each refusal
	}
	slot := int32(binary.NativeEndian.Uint32(value[:]))
	return slot, err == nil && slot > 0
}

func addressOf(server postmaster.Process, variable string) (uintptr, error) {
	program, err := elf.Open(server.Proc("exe"))
	if err != nil {
		return 0, err
	}
	defer program.Close()
	symbols, err := program.DynamicSymbols()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == variable && s.Size == 4 })
	if i < 0 || program.Class != elf.ELFCLASS64 {
		return 0, errors.Join(err, errors.ErrUnsupported)
	}
	// The entry point, as loaded and as linked, tells how far the program has been moved.
	const entryPoint, pairSize = 9, 16 // AT_ENTRY
	auxv, err := os.ReadFile(server.Proc("auxv"))
	for pair := range slices.Chunk(auxv, pairSize) {
		if len(pair) == pairSize && binary.NativeEndian.Uint64(pair) == entryPoint {
			return uintptr(binary.NativeEndian.Uint64(pair[8:]) - program.Entry + symbols[i].Value), nil
		}
	}
	return 0, errors.Join(err, errors.ErrUnsupported)
}
