package main

import (
	"os"
	"testing"

	"github.com/pgtempest/pgtempest/internal/lab/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }
