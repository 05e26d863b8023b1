package draw

import "github.com/charmbracelet/lipgloss"

// InnerWidth is the number of columns that a box has for its content.
func InnerWidth(width int) int { return max(width-4, 0) }

// InnerHeight is the number of lines that a box has for its content.
func InnerHeight(height int) int { return max(height-2, 0) }

// Box frames content. The title and the note stand at the two ends of the top edge.
// Lip Gloss supplies only the border: its boxes have no titles, and six take 3.3 ms against 0.07 (BenchmarkSixBoxes).
func Box(title string, note Line, content Block, width, height int) Block {
	if width < 5 || height < 3 {
		return Block{{Strong.Text(title)}}.Fit(width, height)
	}
	border := lipgloss.RoundedBorder()
	const shortestTitle = 12
	if note.Width() > 0 && note.Width()+shortestTitle+6 <= width {
		note = append(append(Line{Gap(1)}, note...), Gap(1))
	} else {
		note = nil
	}
	heading := Line{Gap(1), Strong.Text(title).cut(width - 4 - note.Width()), Gap(1)}
	top := append(Line{Frame.Text(border.TopLeft)}, heading...)
	top = append(top, Frame.Repeat(border.Top, width-2-heading.Width()-note.Width()))
	top = append(append(top, note...), Frame.Text(border.TopRight))

	box := append(make(Block, 0, height), top)
	left, right := Frame.Text(border.Left+" "), Frame.Text(" "+border.Right)
	for row := range InnerHeight(height) {
		var line Line
		if row < len(content) {
			line = content[row]
		}
		box = append(box, append(line.appendFitted(append(make(Line, 0, len(line)+3), left), InnerWidth(width)), right))
	}
	return append(box, Line{Frame.Text(border.BottomLeft), Frame.Repeat(border.Bottom, width-2), Frame.Text(border.BottomRight)})
}
