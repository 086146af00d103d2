package detect

import (
	"embed"

	"github.com/midlayer/midlayer/safetensors"
)

// The names of the built-in detectors. docs/builtin.md describes them.
const (
	Grounded = "grounded" // is the answer supported by its context?
	Facts    = "facts"    // is the answer true, given no context?
)

//go:embed builtin/*.safetensors
var builtinFiles embed.FS

func openBuiltin(name string) (*Detector, error) {
	data, err := builtinFiles.ReadFile("builtin/" + name + ".safetensors")
	if err != nil {
		return nil, err
	}
	tensors, metadata, err := safetensors.Parse(data)
	if err != nil {
		return nil, err
	}
	d, err := readDetector(metadata, tensors)
	if err != nil {
		return nil, err
	}
	d.builtin = true
	return d, nil
}
