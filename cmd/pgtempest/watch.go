package main

import "github.com/spf13/cobra"

func newWatchCommand(*options) *cobra.Command { return &cobra.Command{Use: "watch", Hidden: true} }
