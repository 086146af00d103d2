package simulated_test

import (
	"cmp"
	"fmt"
	"log"

	"github.com/midlayer/midlayer/cuda/driver/simulated"
)

func Example() {
	card, err := simulated.Open(89)
	if err != nil {
		log.Fatal(err)
	}
	defer card.Close()
	pointer, err := card.Alloc(4)
	if err != nil {
		log.Fatal(err)
	}
	back := make([]byte, 4)
	if err := cmp.Or(card.Upload(pointer, []byte("warp")), card.Download(back, pointer), card.Sync()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s from %s\n", back, card.Device().Name)
	// Output: warp from simulated sm_89
}
