package main

import (
	"runtime"
	"syscall"
	"time"
)

// limitToOneCoreSoon is for a long-running monitor. It waits until the first readings are in.
func limitToOneCoreSoon() {
	time.AfterFunc(3*time.Second, func() {
		// A second core would only spin while it waits for work.
		runtime.GOMAXPROCS(1)
		// While anything runs, the runtime's own monitor wakes every 20 µs. This lets the kernel wake it later.
		const slack = 2 * time.Millisecond
		_, _, _ = syscall.AllThreadsSyscall(syscall.SYS_PRCTL, syscall.PR_SET_TIMERSLACK, uintptr(slack), 0) // a build with cgo refuses
	})
}
