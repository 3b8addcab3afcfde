// Floats compares the CPU backend's float kernels with their peers, in runs that
// alternate so that a noisy machine slows each alike:
//
//	go run -C bench/floats . -python /path/to/python
//
// ResNet-18, an MLP, an encoder and single ops run beside ONNX Runtime, and products
// beside OpenBLAS, gonum and a loop of nothing but FMA instructions. Python needs the
// packages numpy, onnx and onnxruntime, and for -openvino that one. This is a module
// of its own so that the library does not depend on gonum.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/tensor"
)

const (
	turn  = 200 * time.Millisecond // of one contestant in one round
	pause = 150 * time.Millisecond // for the last one's threads to stop spinning
)

// A contestant takes a turn, and returns the median time of its runs.
type contestant struct {
	name string
	turn func() time.Duration
}

func main() {
	log.SetFlags(0)
	interpreter := flag.String("python", "python3", "the Python `interpreter` for the peers")
	threads := flag.Int("t", 2, "`threads` for every contestant")
	rounds := flag.Int("r", 9, "`rounds` of turns")
	only := flag.String("run", "", "run only the contests that match this `pattern`")
	miniLM := flag.String("encoder", "", "a GGUF `file` of all-MiniLM-L6-v2, to compare embedding too")
	mpnet := flag.String("mpnet", "", "likewise, of all-mpnet-base-v2")
	openVINO := flag.Bool("openvino", false, "compare encoders with OpenVINO in BF16 too")
	flag.Parse()
	if *threads < 1 || *rounds < 1 {
		log.Fatal("-t and -r must be at least 1")
	}
	chosen := must(regexp.Compile(*only))
	runtime.GOMAXPROCS(*threads) // which gonum goes by
	device := must(cpu.Open(&cpu.Options{Threads: *threads}))
	peer := startPython(*interpreter, *threads)
	fmt.Printf("%s, %v, %d threads\n", device.Info().Description, device.Info().Features, *threads)

	if chosen.MatchString("resnet18") {
		contest("ResNet-18, batch 1", *rounds, peer("ONNX Runtime", "resnet18"), resNet(device))
	}
	if chosen.MatchString("mlp") {
		contest("MLP, 3 layers of 1,024, batch 64", *rounds, peer("ONNX Runtime", "mlp"), mlp(device))
	}
	for _, e := range []struct {
		name, path    string
		width, layers int
	}{{"MiniLM", *miniLM, 384, 6}, {"MPNet", *mpnet, 768, 12}} {
		for _, size := range [][2]int{{8, 128}, {1, 16}} {
			if work := fmt.Sprint("encoder ", size[0], size[1], e.width, e.layers); chosen.MatchString(work) && e.path != "" {
				title := fmt.Sprintf("%s, %d×%d tokens", e.name, size[0], size[1])
				contest(title, *rounds, peer("ONNX Runtime F32", work), encoder(device, e.path, size[0], size[1]))
			}
		}
	}
	if chosen.MatchString("openvino-minilm") && *miniLM != "" && *openVINO {
		contest("MiniLM, 8 texts of 128 tokens", *rounds, peer("OpenVINO BF16", "openvino-minilm"), encoder(device, *miniLM, 8, 128))
	}
	if chosen.MatchString("openvino-vit") && *openVINO {
		contest("ViT-B with F16 weights, batch 1", *rounds, peer("OpenVINO BF16", "openvino-vit"), viT(device))
	}
	awkwardOps(device, *rounds, chosen.MatchString, peer)
	if chosen.MatchString("product") {
		title := fmt.Sprintf("Product of %d×%[1]d matrices, %.1f GFLOP", side, productOperations/1e9)
		contest(title, *rounds, append(peak(device.Info()), peer("OpenBLAS", "product"),
			product(device, tensor.F32), product(device, tensor.F16), product(device, tensor.BF16), gonum())...)
	}
}

// contest prints each contestant's time, and its speed as a multiple of the first's
// in the same round.
func contest(title string, rounds int, contestants ...contestant) {
	times, speeds := make([][]time.Duration, len(contestants)), make([][]float64, len(contestants))
	for round := range rounds {
		for i, c := range contestants {
			time.Sleep(pause)
			times[i] = append(times[i], c.turn())
			speeds[i] = append(speeds[i], times[0][round].Seconds()/times[i][round].Seconds())
		}
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\tmedian ms\tspeed\trange\n", title)
	for i, c := range contestants {
		fmt.Fprintf(table, "%s\t%.2f\t%.2f×\t%.2f to %.2f\n",
			c.name, median(times[i]).Seconds()*1e3, median(speeds[i]), slices.Min(speeds[i]), slices.Max(speeds[i]))
	}
	check(table.Flush())
}

// local is a contestant in this process.
func local(name string, run func()) contestant {
	run()
	return contestant{name, func() time.Duration {
		var times []time.Duration
		for end := time.Now().Add(turn); time.Now().Before(end); {
			start := time.Now()
			run()
			times = append(times, time.Since(start))
		}
		return median(times)
	}}
}

func median[T time.Duration | float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
