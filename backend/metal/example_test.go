package metal_test

import (
	"fmt"

	"github.com/heddle/heddle/backend/metal"
)

func ExampleOpen() {
	device, err := metal.Open(nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer device.Close()
	fmt.Println(device.Info().Description)
}
