package main

import "github.com/spf13/cobra"

func newFixCommand(*options) *cobra.Command { return &cobra.Command{Use: "fix", Hidden: true} }
