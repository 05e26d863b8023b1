package provision

// A PartlyDoneError is that of a step which had changed something when it stopped.
type PartlyDoneError struct {
	Done  string // such as "ended 4 sessions"
	Cause error
}

func (e *PartlyDoneError) Error() string { return e.Cause.Error() + " (so far: " + e.Done + ")" }
func (e *PartlyDoneError) Unwrap() error { return e.Cause }

// partly adds to an error what had been done, if there is an error and anything had.
func partly(err error, done string) error {
	if err == nil || done == "" {
		return err
	}
	return &PartlyDoneError{done, err}
}
