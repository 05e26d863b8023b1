package main

import "github.com/spf13/cobra"

func newBenchCommand(*options) *cobra.Command { return &cobra.Command{Use: "bench", Hidden: true} }
