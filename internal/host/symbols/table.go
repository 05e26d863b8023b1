// Package symbols names the code addresses of the kernel and of other processes, and unwinds their stacks.
//
// The server's account chooses which files the server maps. So they are read with
// limits on size and work, and a damaged one only leaves its functions unnamed.
package symbols

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"
)

type symbol struct {
	start, end uint64
	name       string
}

// A Table holds functions by address.
type Table struct{ symbols []symbol }

func newTable(symbols []symbol) Table {
	byStart := func(a, b symbol) int { return cmp.Compare(a.start, b.start) }
	if !slices.IsSortedFunc(symbols, byStart) {
		slices.SortFunc(symbols, byStart)
	}
	return Table{symbols}
}

// Name returns the function that holds an address, or "". It leaves out a compiler's suffix, such as ".part.0".
func (t Table) Name(address uint64) string {
	i := sort.Search(len(t.symbols), func(i int) bool { return t.symbols[i].start > address }) - 1
	if i < 0 || address >= t.symbols[i].end {
		return "" // a stripped function must not take its neighbour's name
	}
	name, _, _ := strings.Cut(t.symbols[i].name, ".")
	return name
}

// Kernel reads the kernel's functions.
func Kernel() (Table, error) {
	file, err := os.Open("/proc/kallsyms")
	var listing strings.Builder
	if err == nil {
		defer file.Close()
		listing.Grow(8 << 20)
		_, err = io.Copy(&listing, file)
	}
	if err != nil {
		return Table{}, fmt.Errorf("the kernel's functions have no names: %w", err)
	}
	return parseKallsyms(listing.String())
}

func parseKallsyms(listing string) (Table, error) {
	symbols := make([]symbol, 0, strings.Count(listing, "\n"))
	for line := range strings.SplitSeq(listing, "\n") {
		digits, rest, _ := strings.Cut(line, " ")
		kind, name, _ := strings.Cut(rest, " ")
		name, _, _ = strings.Cut(name, "\t") // a module's name follows
		address, _ := strconv.ParseUint(digits, 16, 64)
		if address != 0 && len(kind) == 1 && strings.ContainsAny(kind, "tTwW") {
			symbols = append(symbols, symbol{address, math.MaxUint64, name})
		}
	}
	if len(symbols) == 0 {
		return Table{}, errors.New("/proc/kallsyms hides the kernel's addresses: run it as root on the host, with kernel.kptr_restrict at 0 or 1")
	}
	return newTable(symbols), nil
}
