package simd

func vectorSets() []*Set { return nil }
