// Package crash lets a panic in any goroutine restore the terminal before it ends the program.
package crash

import "sync/atomic"

var cleanUp atomic.Pointer[func()]

// OnPanic sets the function that [Guard] runs, and returns a function that unsets it.
func OnPanic(run func()) (unset func()) {
	cleanUp.Store(&run)
	return func() { cleanUp.Store(nil) }
}

// Guard is deferred at the start of a goroutine. After a panic it runs the
// function given to [OnPanic], if there is one, and lets the panic go on.
func Guard() {
	if fault := recover(); fault != nil {
		if run := cleanUp.Load(); run != nil {
			(*run)()
		}
		panic(fault)
	}
}
