package connect

// NamesHost reports whether the operator gave a host, in any way.
func (c Config) NamesHost() bool { return c.options["host"]+c.options["hostaddr"] != "" }
