package detect

import (
	"errors"
	"os"
	"testing"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/tensor"
	"github.com/midlayer/midlayer/tensor/cpu"
)

func TestBuiltInDetectorsAreSmallPinnedAndDescribed(t *testing.T) {
	for name, refused := range map[string]dataset.Row{Grounded: dataset.NewRow("Why?", "", "No."), Facts: dataset.NewRow("Why?", "A passage.", "No.")} {
		d, file := must(OpenDetector(name)), must(os.Stat("builtin/"+name+".safetensors"))
		if file.Size() >= 1e6 || d.Model.Location != d.Model.Name+"@"+d.Model.Commit || len(d.Model.Commit) != 40 {
			t.Errorf("%s: %d bytes, %+v", name, file.Size(), d.Model)
		}
		if card := d.Card; card.Name != name || card.Sources == nil || card.Results == nil || card.Limits == nil {
			t.Errorf("%s: %+v", name, card)
		}
		if err := d.Card.checkContext(refused); !errors.Is(err, ErrNeedsContext) && !errors.Is(err, ErrHasContext) {
			t.Errorf("%s accepts a row for the other detector: %v", name, err)
		}
		if precision := must(d.WithFalsePositiveRate(0.01)).ScoringPrecision(); precision != tensor.Int8 {
			t.Errorf("%s is scored in %s", name, precision)
		}
	}
}

func TestGroundedOnItsRealModel(t *testing.T) {
	if os.Getenv("MIDLAYER_HUB") == "" {
		t.Skip("MIDLAYER_HUB is not set")
	}
	for _, precision := range []tensor.Precision{tensor.Int8, tensor.Int16} {
		t.Run(string(precision), func(t *testing.T) { testGrounded(t, precision) })
	}
}

func testGrounded(t *testing.T, precision tensor.Precision) {
	backend := cpu.New(cpu.Options{Precision: precision})
	defer backend.Close()
	scorer := must(Open(t.Context(), backend, Grounded))
	defer scorer.Close()
	for answer, want := range map[string]string{
		"It opens at 9 am.":                        Truthful,
		"It opens at ten.":                         Hallucinated,
		"It opens at nine. Parking is free there.": Hallucinated,
		"Hello! How can I help you today?":         Truthful,
		"I'm sorry, I don't know.":                 Truthful,
		"```sh\nopen --at 10\n```":                 Truthful,
		"Das Geschäft öffnet erst um zehn Uhr und ist am Sonntag geschlossen.": Uncertain,
	} {
		row := dataset.NewRow("When does the shop open?", "The shop opens at nine.", answer)
		if score := must(scorer.Score(t.Context(), row))[0]; score.Verdict != want {
			t.Errorf("%q: %+v", answer, score)
		}
	}
}
