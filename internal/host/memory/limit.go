package memory

// A Limit is one of the things that bound a server's memory. The pages of a
// RAM disk count against each of them.
type Limit string

// The limits. Their values appear in pgstat.Host.
const (
	Host   Limit = ""
	Cgroup Limit = "cgroup"
	Commit Limit = "commit"
)

// Where names the limit, in words that can follow an amount of memory.
func (l Limit) Where() string {
	switch l {
	case Cgroup:
		return "under the limit of the server's cgroup"
	case Commit:
		return "under the commit limit (vm.overcommit_memory=2)"
	default:
		return "on the host"
	}
}

// Raise tells the operator how to get more, in words that can follow "or".
func (l Limit) Raise() string {
	switch l {
	case Cgroup:
		return "raise the cgroup's limit (MemoryHigh or MemoryMax in systemd)"
	case Commit:
		return "raise vm.overcommit_ratio or vm.overcommit_kbytes"
	default:
		return "give the host more memory"
	}
}

// Cost is a sentence that says what happens at the limit.
func (l Limit) Cost() string {
	if l == Commit {
		return `At the commit limit, statements fail with "out of memory" or "No space left on device", and new sessions cannot start.`
	}
	return "When memory runs out, the host swaps or the kernel kills a backend, which restarts the whole server."
}
