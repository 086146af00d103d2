package sim_test

import (
	"fmt"
	"log"

	"github.com/midlayer/midlayer/ptx/sim"
)

const squares = `.version 7.1
.target sm_80
.address_size 64
.visible .entry squares(.param .u64 out) {
	.reg .b32 %thread, %square;
	.reg .b64 %at;
	ld.param.u64 %at, [out];
	mov.u32 %thread, %tid.x;
	mul.lo.u32 %square, %thread, %thread;
	mad.wide.u32 %at, %thread, 1, %at;
	st.global.u8 [%at], %square;
}`

func Example() {
	device, err := sim.NewDevice(80)
	if err != nil {
		log.Fatal(err)
	}
	module, err := device.Load(squares)
	if err != nil {
		log.Fatal(err)
	}
	out, err := device.Alloc(8)
	if err != nil {
		log.Fatal(err)
	}
	launch := sim.Launch{Grid: [3]uint32{1, 1, 1}, Threads: 8, Args: []uint64{out}}
	if err := module.Kernels[0].Launch(launch); err != nil {
		log.Fatal(err)
	}
	result := make([]byte, 8)
	if err := device.Read(result, out); err != nil {
		log.Fatal(err)
	}
	fmt.Println(result)

	launch.Threads = 9
	fmt.Println(module.Kernels[0].Launch(launch))
	// Output:
	// [0 1 4 9 16 25 36 49]
	// sim: kernel squares, line 11 (st.global.u8 [%at], %square), block [0 0 0], thread 8: global access is out of range: 1 bytes at offset 8 of an allocation of 8
}
