package units

import (
	"strings"
	"testing"
	"time"
)

func TestSizesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int64{
		"1G": GiB, "1GB": GiB, "1 GiB": GiB, "1Gi": GiB, " 1\u00a0gb\r\n": GiB,
		"512m": 512 * MiB, "1.5g": 1536 * MiB, "1,5G": 1536 * MiB, ".5G": 512 * MiB,
		"0,125G": 128 * MiB, "1.1250G": 1152 * MiB,
		"25%": 2 * GiB, "12,5 %": GiB, "10%": 819 * MiB, "64kB": 64 * KiB, "2T": 2 * TiB,
	} {
		if got, err := ParseSize(text, 8*GiB); err != nil || got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func TestBadSizesNameTheirFault(t *testing.T) {
	for text, want := range map[string]string{
		"512": "write 512M or 512G", "1,024M": "comma", "2.048M": "write 2048 or 2.0480", "1.024 GiB": "ambiguous",
		"": "not a size", "-1G": "not a size",
		"1e3G": "not a size", "1G 2M": "not a size", "0G": "nothing", "101%": "more than all",
		"9999999T": "limit", strings.Repeat("9", 999) + "G": "longer than",
	} {
		if _, err := ParseSize(text, GiB); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseSize(%.20q): %v; want %q", text, err, want)
		}
	}
}

func TestCountsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]float64{
		"0": 0, "100000": 1e5, "100,000": 1e5, "100.000": 1e5, "1 000 000": 1e6, "100K": 1e5, " 100 k\n": 1e5, "1,5k": 1500, "1.1k": 1100,
	} {
		if got, err := ParseCount(text); got != want || err != nil {
			t.Errorf("%q is %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "k", "1,5", "10,00", "1kk", "1k5", "-1", "1,000k", "1e5"} {
		if got, err := ParseCount(text); err == nil {
			t.Errorf("%q is taken for %v", text, got)
		}
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Bytes(0), "0 B"}, {Bytes(GiB), "1 GiB"}, {Bytes(GiB - 1), "1 GiB"}, {Bytes(1288490188), "1.2 GiB"},
		{Bytes(836763648), "798 MiB"}, {Bytes(-3 * MiB), "-3 MiB"},
		{Count(999), "999"}, {Count(212408), "212,408"}, {Count(-123456), "-123,456"},
		{Plural(1, "file"), "1 file"}, {Plural(1204, "file"), "1,204 files"},
		{Duration(-time.Second), "0s"}, {Duration(42 * time.Minute), "42m"}, {Duration(72 * time.Hour), "3d"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
