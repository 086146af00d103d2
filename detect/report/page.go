package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"strconv"

	"github.com/midlayer/midlayer/detect"
)

var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
)

type page struct {
	Style        template.CSS
	Protocol     string
	Results      *detect.Results
	Sections     []section
	Transfer     []table
	Models, Data table
}

// section is one dataset.
type section struct {
	Name, Rows string
	Charts     []*chart
	Heatmap    []strip
	Models     []modelSection
}

type modelSection struct {
	Name    string
	Table   table
	Remarks []string
	Charts  []*chart
}

// HTML writes one page that needs no script, no network and no other file.
func HTML(w io.Writer, results *detect.Results) error {
	p := page{
		Style: template.CSS(pageCSS), Protocol: protocolName(results), Results: results,
		Models: table{Header: []string{"model", "blocks", "width"}},
		Data:   table{Header: []string{"dataset", "rows read", "duplicates", "rows used", "hallucinated", "groups"}},
	}
	for _, m := range results.Models {
		p.Models.Rows = append(p.Models.Rows, counts(modelName(m), m.Blocks, m.Hidden))
		p.Transfer = append(p.Transfer, transferTables(results, m.Name)...)
	}
	for _, d := range results.Data {
		p.Data.Rows = append(p.Data.Rows, counts(dataName(results, d), d.RowsRead, d.Duplicates, d.Rows, d.Hallucinated, d.Groups))
		p.Sections = append(p.Sections, newSection(results, d))
	}
	layout, err := template.New("page").Parse(pageHTML)
	if err != nil {
		return err
	}
	return layout.Execute(w, p)
}

// dataName tells apart several models' answers to one set of questions.
func dataName(results *detect.Results, data detect.DataSummary) string {
	if data.Model != "" && len(results.Models) > 1 {
		return data.Name + " as answered by " + data.Model
	}
	return data.Name
}

func counts(name string, values ...int) []string {
	row := []string{name}
	for _, value := range values {
		row = append(row, strconv.Itoa(value))
	}
	return row
}

func newSection(results *detect.Results, data detect.DataSummary) section {
	s := section{Name: dataName(results, data), Rows: rowsName(data), Charts: []*chart{methodsChart(results, data)}, Heatmap: heatmap(results, data)}
	for _, model := range results.ModelsOn(data) {
		cells, probes := cellsOf(results, model.Name, data.Name)
		if probes != nil {
			s.Charts = append(s.Charts, layersChart(model.Name, probes, results.Cell(model.Name, data.Name, detect.Surface)))
		}
		m := modelSection{Name: modelName(model), Table: methodTable(cells), Remarks: remarks(probes)}
		for _, g := range results.Geometry {
			if g.Model == model.Name && g.Data == data.Name {
				m.Charts = geometryCharts(g)
				for _, projection := range g.Projections {
					m.Charts = append(m.Charts, projectionCharts(projection)...)
				}
			}
		}
		for _, cell := range cells {
			for _, h := range cell.Histograms {
				m.Charts = append(m.Charts, histogramChart(cell.Method, h))
			}
		}
		s.Models = append(s.Models, m)
	}
	return s
}

// remarks words the probes' paired comparisons.
func remarks(probes []*detect.Cell) (sentences []string) {
	for _, cell := range probes {
		if fixed := cell.FixedLayer; fixed != nil {
			sentences = append(sentences,
				fmt.Sprintf("The linear probe scores %s at layer 0.", figure(cell.Layers[0].AUROC)),
				fmt.Sprintf("Fixed at layer %d it scores %s. Chosen less fixed: %s.", fixed.Layer, figure(fixed.AUROC), difference(&fixed.Loss)))
		}
		if cell.Method == detect.MLP && cell.OverLinear != nil {
			sentences = append(sentences, fmt.Sprintf("MLP less linear: %s.", difference(cell.OverLinear)))
		}
	}
	return sentences
}
