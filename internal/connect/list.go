package connect

import (
	"regexp"
	"strings"
)

var listItemPattern = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,]+`)

// SplitList reads a setting that is a list of names, such as temp_tablespaces.
// An empty name stands for the database's default, and so does an empty list.
func SplitList(setting string) []string {
	names := listItemPattern.FindAllString(setting, -1)
	for i, name := range names {
		if len(name) > 1 && name[0] == '"' {
			names[i] = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		} else {
			names[i] = strings.ToLower(name)
		}
	}
	if len(names) == 0 {
		return []string{""}
	}
	return names
}
