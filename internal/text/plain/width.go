package plain

import "github.com/mattn/go-runewidth"

// Ambiguous characters, box drawing among them, are narrow whatever the locale.
var narrow = &runewidth.Condition{StrictEmojiNeutral: true}

// Cell returns what a terminal should be sent for r, and how many columns that takes.
func Cell(r rune) (safe rune, width int) {
	const boxesFrom, blocksTo = 0x2500, 0x259f
	if r >= ' ' && r <= '~' || r >= boxesFrom && r <= blocksTo {
		return r, 1
	}
	safe = printable(r)
	if safe >= 0xfe00 && safe <= 0xfe0f {
		safe = '\ufffd' // a variation selector changes the width of the character before it
	}
	return safe, narrow.RuneWidth(safe)
}
