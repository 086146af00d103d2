//go:build !linux

package cpu

import "math"

func mapMemory(size int) ([]byte, error) { return make([]byte, size), nil }

func unmapMemory([]byte) {}

// availableMemory sets no bound of its own: these systems page on demand.
func availableMemory() int64 { return min(math.MaxInt, 1<<40) }
