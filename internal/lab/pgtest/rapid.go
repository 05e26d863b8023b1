package pgtest

import "flag"

// SeedProperties makes rapid's property tests repeatable. -rapid.seed still overrides it.
func SeedProperties() {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
}
