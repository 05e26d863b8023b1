package history

import (
	"slices"
	"testing"

	"github.com/pgtempest/pgtempest/internal/text/advice"
)

func TestAStoredRemedyKeepsTheVendorsPartApart(t *testing.T) {
	remedy := advice.Remedy{advice.Text("Wait. Look again."), advice.ForVendor("For the vendor of 1C: Loop less. Index less.")}
	if got := loadRemedy(remedy.String()).Paragraphs(); len(got) != 2 || !slices.Equal(got, remedy.Paragraphs()) {
		t.Errorf("got %+v", got)
	}
}
