package simd

import "golang.org/x/sys/cpu"

func vectorSets() (sets []*Set) {
	x86 := &cpu.X86
	// Every processor with these two also has F16C.
	if !x86.HasAVX2 || !x86.HasFMA {
		return nil
	}
	// add combines the kernels of several generated sets.
	add := func(name string, set, int16s, int8s Set) {
		set.Name = name
		set.quantize, set.productNF4 = int16s.quantize, int16s.productNF4
		set.productApprox, set.productInt16 = int16s.productApprox, int16s.productInt16
		set.quantizeInt8, set.quantizeSubBlocks, set.productNF4Int8 = int8s.quantizeInt8, int8s.quantizeSubBlocks, int8s.productNF4Int8
		sets = append(sets, &set)
	}
	if x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL && x86.HasAVX512VNNI {
		if vendor() == 'A'|'u'<<8|'t'<<16|'h'<<24 { // AuthenticAMD
			add("AVX-512 for AMD", avx512, winograd, avx512)
		}
		add("AVX-512", avx512, avx512, avx512)
	}
	if x86.HasAVXVNNI {
		add("AVX-VNNI", avx2, vnni, vnni)
	}
	add("AVX2", avx2, avx2, avx2)
	return sets
}

// vendor returns the first four letters of the name that CPUID gives the processor's maker.
func vendor() uint32
