package report_test

import (
	"log"
	"os"

	"github.com/midlayer/midlayer/detect"
	"github.com/midlayer/midlayer/detect/report"
)

func ExampleText() {
	// Results come from detect.Study.Run.
	figures := detect.Figures{Metrics: detect.Metrics{AUROC: 0.9, AUPRC: 0.9, Accuracy: 0.8, F1: 0.8}, Interval: [2]float64{0.85, 0.93}}
	results := &detect.Results{
		Settings: detect.Settings{Methods: []detect.Method{detect.Surface}},
		Models:   []detect.ModelSummary{{Name: "model", Quant: "nf4"}},
		Data:     []detect.DataSummary{{Name: "rows", Rows: 400}},
		Cells:    []*detect.Cell{{Model: "model", Data: "rows", Method: detect.Surface, Figures: figures}},
	}
	if err := report.Text(os.Stdout, results); err != nil {
		log.Fatal(err)
	}
	// Output:
	// model (NF4) on rows, 400 rows, audited protocol
	//
	// method   AUROC  95% interval    AUPRC  accuracy  F1
	// surface  0.900  0.850 to 0.930  0.900  0.800     0.800
}
