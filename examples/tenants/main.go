// Tenants gives each of several models its own share of one NVIDIA card, and
// prints how fast they decode, alone and all at once.
//
//	go run ./examples/tenants            # 1, 2, 3 and 7 tenants of a 1B model with random weights
//	go run ./examples/tenants -n 7
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

var (
	counts = flag.String("n", "1,2,3,7", "the `numbers` of tenants to try")
	shape  = flag.String("m", "llama-1b:q4_k_m", "the synthetic `model` of each")
	window = flag.Duration("time", 2*time.Second, "how long each measurement lasts")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	// By default the driver has 8 queues to the card, and streams that share one wait for each other.
	os.Setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32")

	fmt.Println("tenants  multiprocessors  alone  slowest  fastest  total  slowdown  joules/token")
	for field := range strings.SplitSeq(*counts, ",") {
		n, err := strconv.Atoi(field)
		if err != nil || n < 1 {
			log.Fatalf("%q is not a number of tenants", field)
		}
		if err := measure(context.Background(), n); err != nil {
			log.Fatal(err)
		}
	}
}

func measure(ctx context.Context, n int) error {
	var card backend.Device
	var tenants []*llm.Model
	for i := range n {
		device, err := cuda.Open(&cuda.Options{Share: i + 1, Shares: n})
		if err != nil {
			return err
		}
		defer device.Close()
		m, err := llm.OpenFS(ctx, synthetic.FS(), *shape, &llm.Options{Devices: []backend.Device{device}, Context: 256, Parallel: 1})
		if err != nil {
			return err
		}
		defer m.Close()
		card, tenants = device, append(tenants, m)
	}

	_, warmErr := decode(ctx, tenants, 0)
	alone, aloneErr := decode(ctx, tenants[:1], *window)
	start, before := time.Now(), joules(card)
	rates, err := decode(ctx, tenants, *window)
	watts := (joules(card) - before) / time.Since(start).Seconds()
	if err := errors.Join(warmErr, aloneErr, err); err != nil {
		return err
	}
	total := 0.0
	for _, rate := range rates {
		total += rate
	}
	fmt.Printf("%7d  %15d  %5.0f  %7.0f  %7.0f  %5.0f  %7.2f×  %12.3f\n",
		n, card.Info().Processors, alone[0], slices.Min(rates), slices.Max(rates), total, alone[0]/rates[0], watts/total)
	return nil
}

// decode has each model write replies of 128 tokens until the time is up, and
// returns their tokens a second.
func decode(ctx context.Context, models []*llm.Model, window time.Duration) ([]float64, error) {
	rates, failures := make([]float64, len(models)), make([]error, len(models))
	var all sync.WaitGroup
	for i, m := range models {
		all.Go(func() {
			for start, tokens := time.Now(), 0; ; {
				for _, err := range m.Generate(ctx, "Hello", &llm.GenerateOptions{MaxTokens: 128, IgnoreEnd: true}) {
					tokens++
					if elapsed := time.Since(start); err != nil || elapsed > window {
						rates[i], failures[i] = float64(tokens)/elapsed.Seconds(), err
						return
					}
				}
			}
		})
	}
	all.Wait()
	return rates, errors.Join(failures...)
}

// joules returns the energy that the whole card has used, or NaN without NVML.
func joules(device backend.Device) float64 {
	telemetry, err := device.(backend.Monitor).Telemetry()
	if err != nil {
		return math.NaN()
	}
	return telemetry.Joules
}
