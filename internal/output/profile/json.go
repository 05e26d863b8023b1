// Package profile writes a CPU profile as JSON and as text.
package profile

import (
	"math"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

// JSON is the output of profile --json. Keys are only ever added.
type JSON struct {
	Format      int     `json:"format"`
	Seconds     float64 `json:"seconds"`
	Cores       float64 `json:"cores"`
	UserCores   float64 `json:"user_cores"`
	KernelCores float64 `json:"kernel_cores"`
	Samples     int64   `json:"samples"`
	Lost        int64   `json:"lost"`

	Shares     byCause[float64] `json:"shares"`
	Cures      byCause[string]  `json:"cures"`
	Functions  []function       `json:"functions"`
	Statements []statement      `json:"statements"`
	Unknown    unknown          `json:"unknown"`
}

type byCause[T any] = map[string]T

type function struct {
	Name     string  `json:"name"`
	Share    float64 `json:"share"`
	InKernel bool    `json:"in_kernel"`
	Cause    string  `json:"cause"`
}

type statement struct {
	Kind   string           `json:"kind"`
	Share  float64          `json:"share"`
	Shares byCause[float64] `json:"shares"`
}

type unknown struct {
	Shares string `json:"shares,omitempty"`
}

// Document has null for the shares if they are not known.
func Document(p cpuprofile.Profile) JSON {
	round := func(x float64) float64 { return math.Round(1000*x) / 1000 }
	d := JSON{
		Format: 1, Seconds: round(p.Length.Seconds()), Cores: round(p.UserCores + p.KernelCores),
		UserCores: round(p.UserCores), KernelCores: round(p.KernelCores), Samples: p.Samples, Lost: p.Lost,
		Functions: []function{}, Statements: []statement{}, Unknown: unknown{p.WhyUnknown},
	}
	if p.WhyUnknown != "" {
		return d
	}
	d.Shares, d.Cures = keyed(p.Shares), byCause[string]{}
	for cause := range cpuprofile.Other {
		d.Cures[cause.Key()] = cause.Cure().String()
	}
	for _, f := range p.Functions {
		d.Functions = append(d.Functions, function{f.Name, f.Share, f.InKernel, f.Shares.Largest().Key()})
	}
	for _, s := range p.Statements {
		d.Statements = append(d.Statements, statement{s.Name, s.Share, keyed(s.Shares)})
	}
	return d
}

func keyed(shares cpuprofile.Shares) byCause[float64] {
	byKey := byCause[float64]{}
	for cause, share := range shares {
		byKey[cpuprofile.Cause(cause).Key()] = share
	}
	return byKey
}
