package hip_test

import (
	"fmt"

	"github.com/heddle/heddle/backend/hip"
)

func ExampleOpen() {
	device, err := hip.Open(&hip.Options{Index: 0})
	if err != nil {
		fmt.Println(err) // says whether ROCm or the card is missing
		return
	}
	defer device.Close()
	info := device.Info()
	fmt.Println(info.Description, info.Features)
}
