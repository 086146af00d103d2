package simd

import "golang.org/x/sys/cpu"

func vectorSets() (sets []*Set) {
	// Every processor with these two also has F16C.
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return nil
	}
	if x := &cpu.X86; x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ && x.HasAVX512VL && x.HasAVX512VNNI {
		sets = append(sets, &avx512)
	}
	return append(sets, &avx2)
}
