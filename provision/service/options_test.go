package service

import (
	"strings"
	"testing"
	"time"

	"github.com/pgtempest/pgtempest/internal/text/units"
)

func TestServiceOptionsChangeOnlyWhatTheyName(t *testing.T) {
	const had = "--follow-server --grow-to=8G --keep=1h0m0s --keep-shapes --listen=127.0.0.1:9792"
	for want, options := range map[string]Options{
		"--follow-server --grow-to=8G --keep-shapes --keep=1h0m0s --listen=127.0.0.1:9792": {},
		"--grow-to=1331M --keep-shapes --keep=48h0m0s": {
			GrowTo: new(13 * units.GiB / 10), Listen: new(""), Keep: new(48 * time.Hour), FollowServer: new(true),
		},
		"--follow-server=false --keep-shapes=false --keep=1h0m0s --listen=127.0.0.1:9792 --vacuum-catalogs": {
			GrowTo: new(int64(0)), FollowServer: new(false), VacuumCatalogs: new(true), KeepShapes: new(false),
		},
	} {
		if got := strings.Join(options.over(strings.Fields(had)), " "); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
	for _, bad := range []Options{{GrowTo: new(-units.GiB)}, {GrowTo: new(units.MiB - 1)}, {Listen: new("a b:1")}} {
		if bad.check() == nil {
			t.Errorf("%+v is accepted", bad)
		}
	}
}
