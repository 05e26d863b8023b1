package views

import (
	"fmt"
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
)

// everyScreen has the keys that lead to each pane, stage and overlay.
var everyScreen = [][]string{
	{"1"}, {"2"}, {"9"}, {"e"}, {"2", "enter"}, {"2", "/"}, {"2", "b"}, {"2", "b", "enter"}, {"4", "enter"}, {"3"}, {"4"}, {"5"}, {"5", "f"},
	{"?"}, {"d"}, {"t"},
	{"7"}, {"7", "/", "§", "enter"}, {"7", "end", "enter"}, {"7", "enter", "7"},
	{"3", "z"}, {"o"}, {"o", "enter"}, {"8"}, {"8", "p"}, {"6", "enter", "p"},
	{"K"}, {"K", "y", "enter"}, {"K", "y", "enter", "x"},
	{"6"}, {"6", "enter"}, {"6", "enter", "b"}, {"6", "enter", "b", "y"}, {"6", "e"}, {"6", "e", "esc"}, {"6", "e", "enter"},
	{"6", "e", " "}, {"6", "e", " ", "/"}, {"6", "e", " ", "/", "§", "enter"}, {"6", "e", " ", "down", "u"},
}

func TestNoKeyCallsAnActionThatIsNil(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	all := fake.actions()
	all.Bench = func(func(float64, string), func(func(int) []string, error)) func() { return func() {} }
	all.Profile = func(done func(cpuprofile.Profile, error)) { done(profiled("erp", 0.2), nil) }
	readOnly := all
	readOnly.Plan, readOnly.Apply, readOnly.Bench = nil, nil, nil
	variants := map[string]Actions{"live": all, "read-only": readOnly, "replay": fake.replay()}

	frame := cluster(noon, "erp")
	for name, actions := range variants {
		t.Run(name, func(*testing.T) {
			for _, way := range everyScreen {
				reach := func(keys ...string) *Console {
					c := NewConsole(Options{Actions: actions})
					c.Show(frame)
					for _, key := range slices.Concat(way, keys) {
						c.Press(key)
					}
					return c
				}
				reach().Render(80, 24)
				for _, b := range reach().bindings() { // disabled ones too
					for _, key := range b.Keys() {
						reach(key)
					}
				}
			}
		})
	}
}

func TestARecordingOffersNoKeyOfALiveServer(t *testing.T) {
	fake := &fakeUI{text: "erp"}
	expect(t, press(openCluster(fake.replay()), "5", "?"), "next pane", "no:interval", "no:all figures now", "no:review the fix")
	expect(t, press(open(fake), "5", "?"), "copy remedy", "interval", "all figures now")
}

func TestAPastedKeyNameIsText(t *testing.T) {
	c := open(&fakeUI{text: "erp"})
	press(c, "2", "/")
	for _, text := range []string{"home", "ctrl+u"} {
		c.Paste(fmt.Sprintln(text))
	}
	expect(t, press(c), "/ homectrl+u")
}
