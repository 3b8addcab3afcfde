package auto_test

import (
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/auto"
)

func ExampleOpen() {
	device, err := auto.Open("cpu", nil) // or "auto", for a GPU if there is one
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	fmt.Println(device.Info().Name)
	// Output: cpu
}

func ExampleList() {
	for _, b := range auto.List() {
		fmt.Println(b.Name) // b.Devices describes what it has, and b.Err says what is missing
	}
	// Output:
	// cuda
	// hip
	// metal
	// cpu
}
