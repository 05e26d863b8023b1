package ramdisk

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
	"github.com/pgtempest/pgtempest/internal/text/lists"
	"github.com/pgtempest/pgtempest/provision"
)

// A fileSetting is a line of the configuration files beside the value in force.
type fileSetting struct {
	Name, Value, Place  string
	InForce, Type, Unit string
}

// pendingChanges lists what a reload would apply besides our own change. It
// refuses if the files are so broken that a reload would apply nothing.
func pendingChanges(ctx context.Context, db *provision.DB) ([]string, error) {
	broken, err := connect.Values[string](ctx, db, `
		select concat_ws(' ', error, name, 'in ' || sourcefile, 'line ' || sourceline) from pg_file_settings
		where error <> 'setting could not be applied' and error not like '%without restarting%' order by seqno`)
	if err != nil {
		return nil, err
	}
	if len(broken) > 0 {
		return nil, provision.Refuse("correct that first",
			"a reload would apply nothing, because of an error in the configuration: %s", lists.Brief(broken))
	}
	lines, err := connect.Rows[fileSetting](ctx, db, `
		select coalesce(s.name, f.name), f.setting, format('%s line %s', f.sourcefile, f.sourceline),
		       coalesce(s.reset_val, current_setting(f.name, true), ''), coalesce(s.vartype, 'string'), coalesce(s.unit, '')
		from pg_file_settings f left join pg_settings s on lower(s.name) = lower(f.name)
		where f.applied and lower(f.name) <> 'temp_tablespaces' and (s.name is null or
		      s.context <> 'postmaster' and s.source in ('default', 'environment variable', 'configuration file', 'session')
		      and s.name <> 'lock_timeout')
		order by f.seqno`)
	if err != nil {
		return nil, err
	}
	var pending []string
	for _, line := range lines {
		switch {
		case line.inForce():
		case line.Type == "string": // it may hold a password
			pending = append(pending, fmt.Sprintf("%s (%s)", line.Name, line.Place))
		default:
			pending = append(pending, fmt.Sprintf("%s = %s (%s)", line.Name, line.Value, line.Place))
		}
	}
	others, err := connect.Values[string](ctx, db, `
		select name || ' goes back to its default' from pg_settings
		where source = 'configuration file' and context <> 'postmaster' and name <> 'temp_tablespaces'
		  and lower(name) not in (select lower(name) from pg_file_settings where name is not null)
		union all
		select setting || ' was edited' from pg_settings
		where name in ('hba_file', 'ident_file') and (pg_stat_file(setting, true)).modification > pg_conf_load_time()
		order by 1`)
	return append(pending, others...), err
}

var (
	quantityPattern = regexp.MustCompile(`^\s*(.*?[\d.]|0x[[:xdigit:]]+)?\s*([kMGT]?B|us|ms|s|min|h|d)?\s*$`)
	unitFactors     = map[string]float64{
		"": 1, "B": 1, "kB": 1 << 10, "MB": 1 << 20, "GB": 1 << 30, "TB": 1 << 40,
		"us": 1, "ms": 1e3, "s": 1e6, "min": 60e6, "h": 3600e6, "d": 86400e6,
	}
)

// inForce compares the line with the server's value, which has its own spelling.
func (f fileSetting) inForce() bool {
	switch f.Type {
	case "integer", "real":
		number, unit := quantity(f.Value)
		if unit != "" {
			perUnit, baseUnit := quantity(f.Unit) // such as 8kB
			number *= unitFactors[unit] / (perUnit * unitFactors[baseUnit])
		}
		inForce, _ := quantity(f.InForce)
		if f.Type == "integer" {
			return math.Abs(number-inForce) < 1
		}
		return math.Abs(number-inForce) <= math.Abs(inForce)*1e-5
	case "bool", "enum":
		return canonicalWord(f.Value) == canonicalWord(f.InForce)
	}
	if f.Name == "DateStyle" { // the server fills in the half that is left out
		return !slices.ContainsFunc(strings.Split(strings.ToUpper(f.Value), ","), func(half string) bool {
			return !strings.Contains(strings.ToUpper(f.InForce), strings.TrimSpace(half))
		})
	}
	return strings.EqualFold(strings.ReplaceAll(f.Value, " ", ""), strings.ReplaceAll(f.InForce, " ", ""))
}

// quantity splits "8kB". A bare unit counts once, and nonsense is NaN.
func quantity(text string) (number float64, unit string) {
	match := quantityPattern.FindStringSubmatch(text)
	if match == nil {
		return math.NaN(), ""
	}
	if match[1] == "" {
		return 1, match[2]
	}
	if whole, err := strconv.ParseInt(match[1], 0, 64); err == nil { // 0600 is octal
		return float64(whole), match[2]
	}
	number, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		return math.NaN(), ""
	}
	return number, match[2]
}

func canonicalWord(word string) string {
	word = strings.ToLower(word)
	switch {
	case slices.Contains([]string{"true", "t", "yes", "y", "1"}, word):
		return "on"
	case slices.Contains([]string{"false", "f", "no", "n", "0"}, word):
		return "off"
	case word == "debug":
		return "debug2"
	}
	return word
}
