package list

import (
	"cmp"
	"slices"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
)

func TestAFilterIsWordsOrARegularExpression(t *testing.T) {
	for text, want := range map[string]bool{
		"ERP count(*)": true, "^erp_(app|x)$": true, "^app": false, "hr|erp": true, "from (t|u v)$": true, "(": true, "[": false,
		`\D+_app`: true, "erp hr": false,
	} {
		f := Filter{text: input.NewField(text)}
		if f.Matches("erp_app", "select count(*) from t") != want {
			t.Errorf("%q does not give %v", text, want)
		}
	}
}

func TestTheChoiceStaysOnItsRowAndInSight(t *testing.T) {
	numbers := []int{3, 1, 2, 5, 4}
	l := New(func() []int { return slices.Clone(numbers) }, func(n int) int { return n }, Order[int]{"size", cmp.Compare[int]})
	show := func() string {
		view := l.Draw(nil, 2, 2, func(n int) draw.Line { return draw.Line{draw.Plain.Textf("%d", n)} })
		return ansi.Strip(draw.NewTheme(0, false).Render(view.Lines))
	}
	for _, step := range []struct {
		do   func()
		want string
	}{
		{func() {}, "▸1\n 2"},
		{func() { l.MoveKeys("").Run("end") }, " 4\n▸5"},
		{func() { numbers = append(numbers, 0) }, " 4\n▸5"},
		{func() { l.MoveKeys("").Run("up") }, "▸4\n 5"},
		{func() { numbers = []int{7, 8} }, "▸7\n 8"},
		{func() { l.ReverseKey().Run("S") }, "▸8\n 7"},
		{func() { numbers = nil }, ""},
	} {
		step.do()
		if got := show(); got != step.want {
			t.Fatalf("got %q, want %q", got, step.want)
		}
	}
	l.WithChosen(func(int) { t.Error("an empty list has a chosen row") })()
}
