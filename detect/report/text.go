package report

import (
	"fmt"
	"io"
	"regexp"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/midlayer/midlayer/detect"
)

// Text writes a table for each model and dataset, those of transfer, and the findings. For a single
// model and dataset it also lists AUROC by layer.
func Text(w io.Writer, results *detect.Results) error {
	text := newText()
	for _, model := range results.Models {
		for _, data := range results.Data {
			if !data.Serves(model.Name) {
				continue
			}
			text.line("%s on %s, %s, %s", modelName(model), data.Name, rowsName(data), protocolName(results))
			text.line("")
			cells, probes := cellsOf(results, model.Name, data.Name)
			if len(results.Models)*len(results.Data) == 1 && probes != nil {
				text.table(layerTable(probes))
			}
			text.table(methodTable(cells))
		}
		for _, t := range transferTables(results, model.Name) {
			text.table(t)
		}
	}
	text.findings(results.Findings)
	return text.writeTo(w)
}

// text lines up tables for a terminal.
type text struct {
	written strings.Builder
	columns tabwriter.Writer
}

func newText() *text {
	t := new(text)
	t.columns.Init(&t.written, 0, 0, 2, ' ', 0)
	return t
}

func (t *text) line(format string, args ...any) {
	fmt.Fprintln(&t.columns, Printable(fmt.Sprintf(format, args...)))
}

func (t *text) table(of table) {
	if of.Title != "" {
		t.line("%s", of.Title)
	}
	for _, row := range append([][]string{of.Header}, of.Rows...) {
		for _, cell := range row {
			fmt.Fprint(&t.columns, Printable(cell), "\t")
		}
		t.line("")
	}
	t.line("")
}

func (t *text) findings(findings []detect.Finding) {
	for _, finding := range findings {
		t.line("%s: %s", strings.TrimPrefix(finding.Data+", "+finding.Kind, ", "), finding.Text)
	}
}

func (t *text) writeTo(w io.Writer) error {
	t.columns.Flush()
	_, err := io.WriteString(w, trailingSpaces.ReplaceAllString(t.written.String(), ""))
	return err
}

var trailingSpaces = regexp.MustCompile(`(?m) +$`)

// Printable keeps text from users' files on one line, and from steering a terminal.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}
