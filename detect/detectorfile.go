package detect

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/midlayer/midlayer/detect/dataset"
	"github.com/midlayer/midlayer/detect/probe"
	"github.com/midlayer/midlayer/safetensors"
	"github.com/midlayer/midlayer/tensor/dense"
)

// DetectorFormat is the version of a detector's file.
const DetectorFormat = 1

const maxDetectorBytes = 32 << 20 // one for an 8B model takes about 0.3 MiB

// Save writes the detector as one safetensors file, which appears whole or not at all.
func (d *Detector) Save(path string) error {
	description, err := json.Marshal(d)
	if err != nil {
		return err
	}
	tensors := d.probe.Tensors()
	tensors["centres"] = safetensors.FromFloat32s(d.centres.Data, d.centres.Rows, d.centres.Cols)
	return safetensors.Save(path, tensors, map[string]string{
		"format": strconv.Itoa(DetectorFormat), "detector": string(description), "sha256": checksum(string(description), tensors),
	})
}

// checksum covers the description, then each tensor's data in the order of their names.
func checksum(description string, tensors map[string]safetensors.Tensor) string {
	hash := sha256.New()
	hash.Write([]byte(description))
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		hash.Write(tensors[name].Data)
	}
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// OpenDetector reads what [Detector.Save] wrote.
func OpenDetector(path string) (*Detector, error) {
	file, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tensors := map[string]safetensors.Tensor{}
	for _, name := range file.Names() {
		tensors[name], _ = file.Tensor(name)
	}
	d, err := readDetector(file.Metadata, tensors)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return d, nil
}

func readDetector(metadata map[string]string, tensors map[string]safetensors.Tensor) (d *Detector, err error) {
	description := metadata["detector"]
	size := len(description)
	for _, tensor := range tensors {
		size += len(tensor.Data)
	}
	switch format := metadata["format"]; {
	case description == "":
		return nil, errors.New("not a detector; `midlayer train` makes one")
	case format != strconv.Itoa(DetectorFormat):
		return nil, fmt.Errorf("the detector has format %.20q, and this midlayer reads format %d; use a newer one", format, DetectorFormat)
	case size > maxDetectorBytes:
		return nil, fmt.Errorf("the detector is larger than the limit of %d MiB", maxDetectorBytes>>20)
	case metadata["sha256"] != checksum(description, tensors):
		return nil, errors.New("the detector is damaged: its checksum does not match")
	}
	d = new(Detector)
	if err := json.Unmarshal([]byte(description), d); err != nil {
		return nil, fmt.Errorf("the detector's description: %w", err)
	}
	centres := tensors["centres"]
	values, err := centres.Float32s()
	if err != nil || d.Width < 1 || len(values) == 0 || !slices.Equal(centres.Shape, []int{len(values) / d.Width, d.Width}) {
		return nil, fmt.Errorf("the detector has no centres of width %d", d.Width)
	}
	d.centres = dense.From(len(values)/d.Width, d.Width, values)
	find := func(name string) (safetensors.Tensor, bool) {
		tensor, found := tensors[name]
		return tensor, found
	}
	if d.probe, err = probe.FromTensors(find, d.columns(d.Width)); err != nil {
		return nil, err
	}
	unknown := func(form dataset.Form) bool {
		return form != dataset.Plain && form != dataset.Chat && form != dataset.Statement
	}
	if len(d.Forms) == 0 || slices.ContainsFunc(d.Forms, unknown) || d.Layer < 0 || d.Pool != PoolLast && d.Pool != PoolMean ||
		d.probe.Mean == nil || len(d.probe.Layers) != 1 || d.probe.Gated != d.Negation {
		return nil, errors.New("the detector's description does not fit together with its tensors")
	}
	// Within float32's range, no product with a score overflows.
	inRange := func(value float64) bool { return math.Abs(value) <= math.MaxFloat32 }
	if d.Reach < math.SmallestNonzeroFloat32 || d.Calibration.Slope <= 0 || !inRange(d.Calibration.Slope) || !inRange(d.Calibration.Intercept) ||
		slices.ContainsFunc(values, func(value float32) bool { return !inRange(float64(value)) }) {
		return nil, errors.New("the detector's calibration, reach or centres are out of range")
	}
	return d, nil
}
