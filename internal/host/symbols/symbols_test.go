package symbols

import (
	"bytes"
	"debug/elf"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// program is a real, stripped program that exports its functions.
const program = "/bin/bash"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAStrippedFunctionDoesNotTakeItsNeighboursName(t *testing.T) {
	file, err := os.Open(program)
	must(t, err)
	defer file.Close()
	o := readObject(limitedFile{file, new(uint64(8 << 20))})
	parsed, err := elf.NewFile(file)
	must(t, err)
	exported, err := parsed.DynamicSymbols()
	must(t, err)
	checked := 0
	for _, s := range exported {
		if elf.ST_TYPE(s.Info) == elf.STT_FUNC && s.Size > 0 {
			name := o.functions.Name(s.Value + s.Size - 1)
			checked++
			if name == "" || o.functions.Name(s.Value+s.Size) == name {
				t.Fatalf("%s is named %q, and what follows it %q", s.Name, name, o.functions.Name(s.Value+s.Size))
			}
		}
	}
	if checked < 100 {
		t.Errorf("%s exports only %d functions", program, checked)
	}
}

func TestADamagedFileIsReadWithinTheBudget(t *testing.T) {
	content, err := os.ReadFile(program)
	must(t, err)
	parsed, err := elf.NewFile(bytes.NewReader(content))
	must(t, err)
	regions := [][2]uint64{{0, 1024}, {uint64(len(content)) - 2048, 2048}}
	for _, name := range []string{".dynsym", ".eh_frame_hdr", ".eh_frame"} {
		regions = append(regions, [2]uint64{parsed.Section(name).Offset, parsed.Section(name).Size})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		damaged, region := slices.Clone(content), regions[round%len(regions)]
		for range region[1] / 50 {
			damaged[region[0]+random.Uint64N(region[1])] = []byte{0xff, 0x80, byte(random.Uint32())}[random.IntN(3)]
		}
		const limit = 4 << 20
		budget := uint64(limit)
		o := readObject(limitedFile{bytes.NewReader(damaged), &budget})
		for range 300 {
			address := random.Uint64N(uint64(len(content)))
			o.frames.ruleAt(address)
			if len(o.functions.Name(address)) > 100 || budget > limit {
				t.Fatalf("round %d: a name of %d bytes, and %d left to read", round, len(o.functions.Name(address)), budget)
			}
		}
	}
}

func TestOnlyTheMappedFileIsOpenedByName(t *testing.T) {
	dir := t.TempDir()
	must(t, unix.Mkfifo(dir+"/pipe", 0o600))
	must(t, os.Symlink(program, dir+"/link"))
	must(t, os.WriteFile(dir+"/other", nil, 0o600))
	for _, name := range []string{"pipe", "link", "other"} {
		file, err := openMapped(os.Getpid(), mapping{path: dir + "/" + name, id: fileID{inode: "1"}})
		if err == nil {
			file.Close()
			t.Errorf("%s was opened", name)
		}
	}
	own, err := readMappings(os.Getpid())
	must(t, err)
	file, err := openMapped(os.Getpid(), mapping{path: own[0].path, id: own[0].id})
	must(t, err)
	file.Close()
}

func TestKallsyms(t *testing.T) {
	table, err := parseKallsyms("ffffffffc0000000 t xfs_create.isra.0\t[xfs]\nffffffff81000000 T do_exit\nffffffff81000100 D data\n")
	must(t, err)
	got := table.Name(0xffffffffc0000010) + " " + table.Name(0xffffffff81000110) + " " + table.Name(1)
	if got != "xfs_create do_exit " {
		t.Errorf("got %q", got)
	}
	_, err = parseKallsyms("0000000000000000 T do_exit\n")
	if err == nil || !strings.Contains(err.Error(), "kptr_restrict") {
		t.Errorf("hidden addresses gave %v", err)
	}
}
