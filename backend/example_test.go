package backend_test

import (
	"fmt"
	"log"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
)

// The host reaches a coherent buffer directly, on any device that offers one.
func ExampleDevice() {
	device, err := cpu.Open(&cpu.Options{Threads: 1})
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	buffer, err := device.Alloc(4, backend.Coherent)
	if err != nil {
		log.Fatal(err)
	}
	defer buffer.Close()
	if _, err := buffer.WriteAt([]byte{7, 8}, 1); err != nil {
		log.Fatal(err)
	}
	fmt.Println(device.Info().Name, buffer.Bytes())
	// Output: cpu [0 7 8 0]
}
