package draw

// If returns yes if which is set.
func If[T any](which bool, yes, no T) T {
	if which {
		return yes
	}
	return no
}
