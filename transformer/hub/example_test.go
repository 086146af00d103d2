package hub_test

import (
	"context"
	"fmt"
	"log"

	"github.com/midlayer/midlayer/transformer/hub"
)

func Example() {
	client, err := hub.FromEnvironment()
	if err != nil {
		log.Fatal(err)
	}
	client.Progress = func(p hub.Progress) { fmt.Printf("\r%s: %d of %d bytes", p.Name, p.Done, p.Total) }
	// A name such as "HuggingFaceTB/SmolLM2-135M-Instruct" is downloaded; a folder is used as it is.
	snapshot, err := client.Model(context.Background(), ".")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(snapshot.Folder)
	// Output: .
}
