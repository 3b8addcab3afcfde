// Peer alternates heddle's runs with those of a llama-bench on the same file, and
// prints the ratios. Machines drift from minute to minute, so a ratio of
// neighbouring runs says more than either rate.
//
//	go run ./bench/peer -llama-bench PATH -m synthetic:llama-1b:q4_k_m -t 2 -with '-rtr 0' -with '-rtr 1'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/bench/synthetic"
	"github.com/heddle/heddle/llm"
)

func main() {
	log.SetFlags(0)
	var p peer
	flag.StringVar(&p.program, "llama-bench", "", "the peer's `path`")
	flag.StringVar(&p.model, "m", "", "a GGUF `file`, or synthetic:SHAPE:TYPE")
	flag.IntVar(&p.threads, "t", 2, "`threads` on both sides")
	flag.IntVar(&p.work.Prefill, "p", 512, "`tokens` in the prompt; 0 skips prefill")
	flag.IntVar(&p.work.Decode, "n", 128, "`tokens` to generate; 0 skips decode")
	flag.IntVar(&p.work.Depth, "d", 0, "`tokens` in the cache before either part")
	flag.IntVar(&p.work.Streams, "parallel", 1, "heddle's `streams`, whose sum is set against the peer's one")
	flag.Func("with", "more `arguments` for the peer; if repeated, the best variant counts", func(s string) error {
		p.variants = append(p.variants, strings.Fields(s))
		return nil
	})
	device := flag.String("device", "cpu", "heddle's `device`")
	rounds := flag.Int("r", 3, "`rounds`; the medians are given")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := compare(ctx, os.Stdout, p, *device, *rounds); err != nil {
		log.Fatal("peer: ", err)
	}
}

func compare(ctx context.Context, out io.Writer, p peer, deviceName string, rounds int) error {
	if p.program == "" || p.model == "" || rounds < 1 {
		return errors.New("-llama-bench and -m are required, and -r is at least 1")
	}
	if name, ok := strings.CutPrefix(p.model, "synthetic:"); ok {
		file, err := os.CreateTemp("", "*.gguf")
		if err != nil {
			return err
		}
		defer os.Remove(file.Name())
		if err := errors.Join(writeSynthetic(file, name), file.Close()); err != nil {
			return err
		}
		p.model = file.Name()
	}
	device, err := auto.Open(deviceName, &auto.Options{Threads: p.threads})
	if err != nil {
		return err
	}
	defer device.Close()
	options := p.work.Options()
	options.Devices = []backend.Device{device}
	model, err := llm.Open(ctx, p.model, &options)
	if err != nil {
		return err
	}
	defer model.Close()
	timer, err := bench.NewTimer(ctx, model, p.work)
	if err != nil {
		return err
	}

	for _, part := range []struct {
		name string
		work bench.Work
		run  func(context.Context) (float64, error)
	}{
		{"prefill", bench.Work{Prefill: p.work.Prefill, Depth: p.work.Depth}, timer.Prefill},
		{"decode", bench.Work{Decode: p.work.Decode, Depth: p.work.Depth}, timer.Decode},
	} {
		if part.work.Prefill+part.work.Decode == 0 {
			continue
		}
		if rounds > 1 { // a single round is for long work, which a warm-up would only double
			if _, err := part.run(ctx); err != nil {
				return err
			}
		}
		var ours, theirs, ratios []float64
		var best result
		for range rounds {
			rate, err := part.run(ctx)
			if err != nil {
				return err
			}
			if best, err = p.best(ctx, part.work); err != nil {
				return err
			}
			log.Printf("%s: %.1f against %.1f %s", part.name, rate, best.Rate, best.variant)
			ours, theirs, ratios = append(ours, rate), append(theirs, best.Rate), append(ratios, rate/best.Rate)
		}
		fmt.Fprintf(out, "%s: heddle %.1f, peer %.1f tokens/s (commit %s), ratio %.2f\n",
			part.name, bench.Median(ours), bench.Median(theirs), best.Commit, bench.Median(ratios))
	}
	return nil
}

func writeSynthetic(w io.Writer, name string) error {
	file, err := synthetic.FS().Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}
