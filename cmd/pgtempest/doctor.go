package main

import "github.com/spf13/cobra"

func newDoctorCommand(*options) *cobra.Command { return &cobra.Command{Use: "doctor", Hidden: true} }
