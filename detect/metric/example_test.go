package metric_test

import (
	"fmt"

	"github.com/midlayer/midlayer/detect/metric"
)

func Example() {
	scores := []float64{0.1, 0.4, 0.35, 0.8}
	hallucinated := []bool{false, false, true, true}
	fmt.Printf("%.2f %.2f %.2f\n", metric.AUROC(scores, hallucinated), metric.AUPRC(scores, hallucinated), metric.Youden(scores, hallucinated))
	// Output: 0.75 0.83 0.80
}
