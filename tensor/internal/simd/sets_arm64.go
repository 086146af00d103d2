package simd

// Every arm64 processor has NEON.
func vectorSets() []*Set {
	set := neon
	set.Name = "NEON"
	return []*Set{&set}
}
