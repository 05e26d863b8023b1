package wizard

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/pgtempest/pgtempest/internal/diagnose"
	"github.com/pgtempest/pgtempest/internal/text/units"
	"github.com/pgtempest/pgtempest/provision/ramdisk"
	"github.com/pgtempest/pgtempest/views/internal/draw"
	"github.com/pgtempest/pgtempest/views/internal/input"
	"github.com/pgtempest/pgtempest/views/internal/list"
	"github.com/pgtempest/pgtempest/views/internal/scene"
)

// The rows of the form.
const (
	databasesRow = iota
	rolesRow
	locationRow
	sizeRow
	guardRow
	serviceRow
	formRows
)

type chooseStage struct {
	*Wizard
	survey   ramdisk.Survey
	ticked   []string
	row      int
	typed    [formRows]*input.Field // nil for the rows that are not text
	proposed [formRows]string       // what each field held before it was edited
	on       [formRows]bool         // for the rows that are switches
	problem  error
	text     list.Scroller
}

func newChooseStage(w *Wizard, survey ramdisk.Survey) *chooseStage {
	c := &chooseStage{Wizard: w, survey: survey}
	c.on[guardRow] = survey.Proposal.Guard == nil || *survey.Proposal.Guard
	c.on[serviceRow] = survey.Proposal.NoService == nil || !*survey.Proposal.NoService
	c.fillIn(locationRow, survey.Proposal.Location)
	c.tick(c.surveyed())
	for _, f := range w.Findings { // doctor would advise the same
		canBeAdded := slices.Contains(survey.Databases, f.Database) && !slices.Contains(c.ticked, f.Database)
		if f.ID == diagnose.TempOnDisk && canBeAdded && len(survey.InRAM) == 0 {
			c.tick(f.Database)
		}
	}
	return c
}

func (*chooseStage) Title() string         { return "Choose" }
func (c *chooseStage) Field() *input.Field { return c.typed[c.row] }

func (c *chooseStage) inRAM(database string) bool { return slices.Contains(c.survey.InRAM, database) }

// surveyed is the database that the proposal is for.
func (c *chooseStage) surveyed() string {
	return cmp.Or(c.survey.Proposal.Databases...)
}

// asSurveyed reports whether the proposal is for just what is ticked.
func (c *chooseStage) asSurveyed() bool {
	return slices.Equal(c.ticked, []string{c.surveyed()})
}

// tick ticks the databases, or clears them if all are ticked. The roles and the
// size that were proposed for one database are not offered for another.
func (c *chooseStage) tick(databases ...string) {
	others := slices.DeleteFunc(slices.Clone(c.ticked), func(name string) bool { return slices.Contains(databases, name) })
	if len(c.ticked)-len(others) < len(databases) {
		others = append(others, databases...)
	}
	c.ticked, c.problem = others, nil
	roles, size := "", ""
	if c.asSurveyed() {
		roles, size = joinRoles(c.survey.Proposal.Roles), units.Bytes(c.survey.Proposal.Size)
	}
	c.fillIn(rolesRow, roles)
	c.fillIn(sizeRow, size)
}

// fillIn puts a proposal in a field, unless the operator has typed there.
func (c *chooseStage) fillIn(row int, text string) {
	if c.typed[row] == nil || !c.edited(row) {
		c.typed[row] = input.NewField(text)
		c.typed[row].Proposed = true
		c.proposed[row] = c.typed[row].Value()
	}
}

func (c *chooseStage) edited(row int) bool { return c.typed[row].Value() != c.proposed[row] }
func (c *chooseStage) noSize() bool        { return strings.TrimSpace(c.typed[sizeRow].Value()) == "" }

func (c *chooseStage) Bindings() []input.Binding {
	steps := map[string]int{"up": -1, "shift+tab": -1, "down": 1, "tab": 1}
	move := func(pressed string) { c.row = (c.row + formRows + steps[pressed]) % formRows }
	keys := []input.Binding{
		input.BindKeys("↑↓", "field", move, "up", "down", "tab", "shift+tab"),
		input.Bind("enter", "review", c.submit),
		input.Bind("esc", "back", c.check),
	}
	switch {
	case c.Field() != nil:
		return append(keys, input.Bind("ctrl+u", "clear", func() {})) // only for the hint: the field handles the key
	case c.row == databasesRow:
		return append(keys, input.BindKeys("space", "list", func(string) { c.stage = newTickList(c) }, " ", "left", "right"))
	}
	return append(keys, input.BindKeys("←→", "change", func(string) { c.on[c.row] = !c.on[c.row] }, "left", "right", " "))
}

func (c *chooseStage) submit() {
	spec, row, err := c.spec()
	c.problem = err
	if err != nil {
		c.row = row
		return
	}
	c.reviewSetup(spec, c)
}

// spec reads the form, or says which row is wrong. A field rounds a size and drops
// control characters, so a proposal that was not edited is taken from the survey.
func (c *chooseStage) spec() (spec ramdisk.Spec, row int, err error) {
	proposal := c.survey.Proposal
	spec = ramdisk.Spec{
		Databases: c.ticked, Location: proposal.Location, Name: proposal.Name,
		Guard: new(c.on[guardRow]), NoService: new(!c.on[serviceRow]),
	}
	if len(c.ticked) == 0 && (len(c.survey.InRAM) == 0 || !c.noSize()) {
		// Provision would set up the connection's database, or give this size to all.
		return spec, databasesRow, errors.New("no database is ticked: press Space, and tick one")
	}
	if c.edited(locationRow) {
		spec.Location = strings.TrimSpace(c.typed[locationRow].Value())
	}
	if c.edited(rolesRow) {
		spec.Roles, err = splitRoles(c.typed[rolesRow].Value())
		if err != nil {
			return spec, rolesRow, err
		}
	} else if c.asSurveyed() {
		spec.Roles = proposal.Roles
	}
	switch {
	case c.noSize():
	case c.edited(sizeRow):
		spec.Size, err = units.ParseSize(c.typed[sizeRow].Value(), c.survey.Memory)
	case !c.inRAM(c.surveyed()): // otherwise it keeps its size
		spec.Size, spec.MayGrow = proposal.Size, true
	}
	return spec, sizeRow, err
}

// someOf names a few databases, and counts the rest.
func someOf(names []string) string {
	const few = 2
	if len(names) <= few+1 {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:few], ", ") + " and " + units.Count(int64(len(names)-few)) + " more"
}

func (c *chooseStage) databasesReason() string {
	reason := "Each gets a RAM disk for its temp tables. Spills never go to RAM."
	if len(c.survey.InRAM) > 0 {
		reason = "In RAM already, and staying there: " + someOf(c.survey.InRAM) + "."
	}
	return c.worth() + reason + " Press Space for the list of " + units.Plural(int64(len(c.survey.Databases)), "database") + "."
}

func (c *chooseStage) rolesReason() string {
	if c.asSurveyed() {
		return c.survey.RolesReason
	}
	return "If this is empty, every role may use the RAM disks of the new databases."
}

// alsoResized lists the databases in RAM whose size would change along with others.
func (c *chooseStage) alsoResized() []string {
	if c.noSize() || c.asSurveyed() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.ticked), func(name string) bool { return !c.inRAM(name) })
}

func (c *chooseStage) sizeReason() string {
	switch {
	case c.noSize():
		return "If this is empty, each new database gets a size that suits its temp tables, and the others keep theirs."
	case !c.edited(sizeRow):
		return c.survey.SizeReason
	}
	return "Each ticked database gets this size. It is a limit: the service does not raise it."
}

func (c *chooseStage) serviceReason() string {
	if c.on[serviceRow] {
		return "Keeps a RAM disk from filling up, and unmounts it when the server stops."
	}
	return "Without it, a full RAM disk fails every session, and a rewind or a restore fails while one is mounted."
}

func (c *chooseStage) Render(width, height int) draw.Block {
	innerWidth, innerHeight := draw.InnerWidth(width), draw.InnerHeight(height)
	ticked := someOf(c.ticked)
	if len(c.ticked) == 0 {
		ticked = "none ticked"
	}
	items := [formRows]struct{ name, value, reason string }{
		databasesRow: {"Databases", ticked, c.databasesReason()},
		rolesRow:     {"Roles", c.typed[rolesRow].Value(), c.rolesReason()},
		locationRow:  {"Location", c.typed[locationRow].Value(), c.survey.LocationReason},
		sizeRow:      {"Size", c.typed[sizeRow].Value(), c.sizeReason()},
		guardRow:     {"Guard", draw.If(c.on[guardRow], "on", "off"), "Refuses permanent tables in RAM, where a reboot would lose them."},
		serviceRow:   {"Service", draw.If(c.on[serviceRow], "on", "off"), c.serviceReason()},
	}
	// On a low screen the last reasons give way, so that every row is in sight.
	var reasons [formRows]draw.Block
	room := innerHeight - formRows
	for row, item := range items {
		reasons[row] = draw.Faint.Wrap(scene.Sentence(item.reason), innerWidth, draw.Gap(draw.LabelWidth))
		room -= len(reasons[row])
	}
	for row := formRows - 1; row >= 0 && room < 0; row-- {
		if row != c.row {
			room, reasons[row] = room+len(reasons[row]), nil
		}
	}
	var content draw.Block
	for row, item := range items {
		line := draw.Line{draw.Plain.Text("  " + item.name).Left(draw.LabelWidth), draw.Strong.Text(item.value)}
		if row == c.row {
			line[0] = draw.Accent.Text("▸ " + item.name).Left(draw.LabelWidth)
			switch {
			case c.Field() != nil:
				line = append(line[:1], c.Field().Render(innerWidth-draw.LabelWidth)...)
			case row == databasesRow:
				line[1] = draw.Selected.Text(" " + item.value + " ")
			default:
				line[1] = draw.Selected.Text("← " + item.value + " →")
			}
		}
		content = append(content, line)
		if row == c.row && c.problem != nil {
			content = append(content, draw.Bad.Wrap(c.problem.Error(), innerWidth, draw.Gap(draw.LabelWidth))...)
		}
		resized := c.alsoResized()
		if row == sizeRow && len(resized) > 0 {
			content = append(content, draw.Warn.Wrap("That resizes "+someOf(resized)+".", innerWidth, draw.Gap(draw.LabelWidth))...)
		}
		content = append(content, reasons[row]...)
		if row == c.row {
			c.text.Reveal(len(content)-1, innerHeight)
		}
		if innerHeight > 24 {
			content = append(content, nil)
		}
	}
	if c.row == databasesRow {
		c.text = list.Scroller{}
	}
	return c.text.Box("What should move, and where?", content, width, height)
}
