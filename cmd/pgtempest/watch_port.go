package main

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/pgtempest/pgtempest/internal/pg/connect"
)

// connStringIn returns enough of a connection string to tell the port from.
func connStringIn(flags connect.Flags) (connString string) {
	if strings.Contains(flags.Database, "=") || strings.Contains(flags.Database, "://") {
		return flags.Database
	}
	if flags.Port != "" {
		return connect.With("", "port", flags.Port)
	}
	return ""
}

// namedPort returns the port that the operator gave, or zero if none was given.
func namedPort(flags connect.Flags) uint16 {
	const standard = 5432
	if address, err := connect.AddressOf(connStringIn(flags)); err == nil && address.Port != standard {
		return address.Port
	}
	port, _ := strconv.ParseUint(cmp.Or(flags.Port, os.Getenv("PGPORT")), 10, 16) // zero if there is none
	return uint16(port)
}
