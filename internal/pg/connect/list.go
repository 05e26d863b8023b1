package connect

import (
	"regexp"
	"strings"
)

var (
	listItemPattern = regexp.MustCompile(`"(?:[^"]|"")*"|[^\s,]+`)
	upperASCII      = regexp.MustCompile(`[A-Z]+`) // the server folds no other letters
)

// SplitList reads a setting that is a list of names, such as temp_tablespaces.
// An empty name stands for the database's default.
func SplitList(setting string) []string {
	names := listItemPattern.FindAllString(setting, -1)
	for i, name := range names {
		if len(name) > 1 && name[0] == '"' {
			names[i] = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
		} else {
			names[i] = upperASCII.ReplaceAllStringFunc(name, strings.ToLower)
		}
	}
	return names
}
