package report

import (
	"fmt"
	"io"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/metric"
)

// Detector writes what a detector reads, its held-out figures beside their baselines, and findings.
func Detector(w io.Writer, d *detect.Detector, findings []detect.Finding) error {
	reads := map[string]string{detect.PoolLast: "at the answer's last token", detect.PoolMean: "as a mean over the answer"}[d.Pool]
	if d.Confidence {
		reads += ", and the answer's token probabilities"
	}
	if d.Negation {
		reads += ", with weights of their own for negated answers"
	}
	rate := func(r metric.Rate) []string { return []string{figure(r.Value), interval(r.Interval)} }
	h, text := d.HeldOut, newText()
	text.line("%s on %s: %s, %d of them hallucinated", d.Model.Name, d.Data.Name, rowsName(d.Data), d.Data.Hallucinated)
	text.line("The detector reads layer %d %s.", d.Layer, reads)
	text.line("It calls an answer hallucinated at a risk above %.3f.", d.Calibration.Risk(d.Threshold))
	text.line("")
	text.table(table{Header: []string{"on held-out rows", "value", "95% interval", "beside"}, Rows: [][]string{
		{"AUROC", figure(h.AUROC), interval(h.Interval), h.OverSurface.String() + " over surface"},
		{"AUROC of surface, from wording alone", figure(h.SurfaceAUROC), interval(h.SurfaceInterval)},
		append(append([]string{"false alarms, of truthful rows"}, rate(h.FalseAlarms)...), fmt.Sprintf("%g asked for", d.FalseAlarms)),
		append([]string{"caught, of hallucinated rows"}, rate(h.Caught)...),
		{"Brier score", figure(h.Brier), "", figure(h.BaseBrier) + " for the base rate"},
		{"calibration error, ten bins", figure(h.CalibrationError)},
	}})
	text.findings(findings)
	return text.writeTo(w)
}
