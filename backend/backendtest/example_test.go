package backendtest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cpu"
)

func ExampleTestDevice() {
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	defer device.Close()
	err = backendtest.TestDevice(context.Background(), device, &backendtest.Options{
		Match:  func(name string) bool { return name == "Softmax/4x7" },
		Report: func(r backendtest.Result) { fmt.Println(r.Name, r.Err) },
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: Softmax/4x7 <nil>
}
