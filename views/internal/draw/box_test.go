package draw

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/charmbracelet/lipgloss"
	"github.com/muesli/termenv"
)

// BenchmarkSixBoxes lays out an overview of 160x48 with this package and with Lip Gloss.
func BenchmarkSixBoxes(b *testing.B) {
	const width, height = 80, 15
	innerWidth, innerHeight := InnerWidth(width), InnerHeight(height)
	content := slices.Repeat(Block{{Plain.Text("in RAM  212,408  "), Green.Repeat("▇", innerWidth-20)}}, innerHeight)
	theme := NewTheme(256, false)
	b.Run("draw", func(b *testing.B) {
		box := func() Block { return Box("Temp files", nil, content, width, height) }
		for b.Loop() {
			theme.Render(slices.Concat(Beside(box(), box()), Beside(box(), box()), Beside(box(), box())))
		}
	})
	b.Run("lipgloss", func(b *testing.B) {
		renderer := lipgloss.NewRenderer(io.Discard)
		renderer.SetColorProfile(termenv.ANSI256)
		style := renderer.NewStyle().Border(lipgloss.RoundedBorder()).BorderForeground(lipgloss.Color("60")).Padding(0,
			1).Width(width - 2).Height(innerHeight)
		box := func() string { return style.Render(theme.Render(content)) }
		row := func() string { return lipgloss.JoinHorizontal(lipgloss.Top, box(), box()) }
		for b.Loop() {
			_ = strings.Join([]string{row(), row(), row()}, "\n")
		}
	})
}
