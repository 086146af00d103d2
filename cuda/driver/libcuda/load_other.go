//go:build !(linux || windows) || !(amd64 || arm64) || nocuda

package libcuda

import "errors"

// Supported reports whether this build can load NVIDIA's driver.
const Supported = false

func load() (library, error) {
	return library{}, errors.New("this build has no CUDA support, which needs 64-bit Linux or Windows and no nocuda tag: use the cpu device")
}
