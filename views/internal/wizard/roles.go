package wizard

import (
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strings"
)

func joinRoles(roles []string) string {
	quoted := slices.Clone(roles)
	for i, role := range quoted {
		if strings.ContainsAny(role, `," `) {
			quoted[i] = `"` + strings.ReplaceAll(role, `"`, `""`) + `"`
		}
	}
	return strings.Join(quoted, ", ")
}

func splitRoles(text string) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(strings.TrimSpace(text)))
	reader.TrimLeadingSpace = true
	roles, err := reader.Read()
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New(`the roles cannot be read: put commas between them, and quote odd names like "my,role"`)
	}
	for i, role := range roles {
		roles[i] = strings.TrimSpace(role)
	}
	return slices.DeleteFunc(roles, func(role string) bool { return role == "" }), nil
}
