package provision

import (
	"fmt"
	"slices"
	"strings"
)

// listed joins the first few items, and counts the rest.
func listed(items []string) string {
	const most = 10
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

func mapped[T, U any](items []T, f func(T) U) []U {
	var results []U
	for _, item := range items {
		results = append(results, f(item))
	}
	return results
}

func find[T any](items []T, matches func(T) bool) *T {
	for i := range items {
		if matches(items[i]) {
			return &items[i]
		}
	}
	return nil
}

// filtered returns the items to keep, in a new slice.
func filtered[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
