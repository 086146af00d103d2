package simd

import "golang.org/x/sys/cpu"

func vectorSets() []*Set {
	x86 := &cpu.X86
	// Every processor with these two also has F16C.
	if !x86.HasAVX2 || !x86.HasFMA {
		return nil
	}
	narrow, wide, wideAMD := avx2, avx512, avx512
	narrow.Name, wide.Name, wideAMD.Name = "AVX2", "AVX-512", "AVX-512 for AMD"
	wideAMD.quantize, wideAMD.productNF4 = crossed.quantize, crossed.productNF4
	switch {
	case !(x86.HasAVX512F && x86.HasAVX512BW && x86.HasAVX512DQ && x86.HasAVX512VL && x86.HasAVX512VNNI):
		return []*Set{&narrow}
	case vendor() == 'A'|'u'<<8|'t'<<16|'h'<<24: // AuthenticAMD
		return []*Set{&wideAMD, &wide, &narrow}
	}
	return []*Set{&wide, &wideAMD, &narrow}
}

// vendor returns the first four letters of the name that CPUID gives the processor's maker.
func vendor() uint32
