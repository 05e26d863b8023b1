package watch

import (
	"context"

	"github.com/pgtempest/pgtempest/internal/output/metrics"
	"github.com/pgtempest/pgtempest/internal/watch/autogrow"
)

type grower struct{ *autogrow.Grower }

func (g grower) Run(ctx context.Context) { <-ctx.Done(); g.Close() }

func (g grower) Note(reading *metrics.Reading) { reading.Growths = g.Growths() }
