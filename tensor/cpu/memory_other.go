//go:build !linux && !darwin && !windows

package cpu

func availableMemory() int64 { return unknownMemory }
