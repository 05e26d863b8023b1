package clue

// TellsWaitStart reports whether a server tells when a wait for a lock began. Version 13 does not.
func TellsWaitStart(versionNum int) bool { return versionNum >= 140000 }
