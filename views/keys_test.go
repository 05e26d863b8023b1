package views

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/pg/cpuprofile"
	"github.com/pgtempest/pgtempest/provision"
)

// everyScreen has the keys that lead to each pane, stage and overlay.
var everyScreen = [][]string{
	{"1"}, {"2"}, {"2", "enter"}, {"2", "/"}, {"2", "b"}, {"2", "b", "enter"}, {"4", "enter"}, {"3"}, {"4"}, {"5"}, {"5", "f"}, {"?"}, {"d"}, {"t"},
	{"7"}, {"7", "/", "§", "enter"}, {"7", "end", "enter"}, {"7", "enter", "7"},
	{"3", "z"}, {"o"}, {"o", "enter"}, {"8"}, {"8", "p"}, {"6", "enter", "p"},
	{"K"}, {"K", "y", "enter"}, {"K", "y", "enter", "x"},
	{"6"}, {"6", "enter"}, {"6", "enter", "b"}, {"6", "enter", "b", "y"}, {"6", "e"}, {"6", "e", "esc"}, {"6", "e", "enter"},
	{"6", "e", " "}, {"6", "e", " ", "/"}, {"6", "e", " ", "/", "§", "enter"}, {"6", "e", " ", "down", "u"},
}

// withoutEach returns copies of a struct, each with one of its functions set to nil.
func withoutEach[T any](all T) map[string]T {
	variants := map[string]T{}
	for field := range reflect.TypeFor[T]().Fields() {
		if variant := all; field.Type.Kind() == reflect.Func {
			reflect.ValueOf(&variant).Elem().FieldByIndex(field.Index).SetZero()
			variants["no "+field.Name] = variant
		}
	}
	return variants
}

func TestNoKeyCallsAnActionThatIsNil(t *testing.T) {
	all := (&fakeUI{text: "erp"}).actions()
	all.Bench = func(func(float64, string), func(func(int) []string, error)) func() { return nil }
	all.Profile = func(done func(cpuprofile.Profile, error)) { done(profiled("erp", 0.2), nil) }
	variants := withoutEach(all)
	variants["none"], variants["an empty replay"] = Actions{}, Actions{Replay: &Replay{}}
	variants["no way to stop"] = Actions{Plan: all.Plan, Apply: func(*provision.Plan, func(provision.Progress), func(error)) func() { return nil }}
	for name, replay := range withoutEach(Replay{
		Play: func(bool) {}, Step: func(time.Duration) {}, Jump: func(string) error { return nil }, Finding: func(bool) bool { return true },
	}) {
		variants[name] = Actions{Replay: &replay}
	}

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

func TestAKeyWithNoActionIsNotOffered(t *testing.T) {
	c := NewConsole(Options{})
	c.Show(stormy(noon, "erp"))
	expect(t, press(c, "5", "y"), "catalog-bloat", "no:copy", "no:Copied", "no:quit")
	expect(t, press(c, "?"), "next pane", "no:copy", "no:interval", "no:costly figures now")
	expect(t, press(open(&fakeUI{text: "erp"}), "5", "?"), "copy remedy", "interval", "costly figures now")
}

func TestAFieldIsEditedLikeAShellLine(t *testing.T) {
	for keys, want := range map[string]string{
		"home X end Y":        "Xone two threeY",
		"ctrl+a delete":       "ne two three",
		"ctrl+w":              "one two ",
		"ctrl+left ctrl+u":    "three",
		"left left ctrl+k":    "one two thr",
		"backspace ctrl+v ж":  "one two threж",
		"left alt+d ctrl+e !": "one two three!",
	} {
		f := newField("one two three")
		for key := range strings.FieldsSeq(keys) {
			f.press(key)
		}
		if f.Value() != want {
			t.Errorf("after %s it is %q, want %q", keys, f.Value(), want)
		}
	}
}

func TestAPastedKeyNameIsText(t *testing.T) {
	c := open(&fakeUI{text: "erp"})
	press(c, "2", "/")
	for _, text := range []string{"home", "ctrl+u"} {
		c.Paste(fmt.Sprintln(text))
	}
	expect(t, press(c), "/ homectrl+u")
}
