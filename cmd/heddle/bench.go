package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/bench"
	"github.com/heddle/heddle/llm"
)

var benchCommand = command{
	name:     "bench",
	synopsis: "-m MODEL [-p N] [-n N] [-d DEPTH] [flags]",
	summary:  "Measure prefill and decode, in tokens a second",
	define: func(flags *flag.FlagSet) action {
		model := defineModel(flags, "", 0)
		model.defineDraftModel(flags)
		var work bench.Work
		flags.IntVar(&work.Prefill, "p", 512, "`tokens` in the prompt; 0 skips prefill")
		flags.IntVar(&work.Decode, "n", 128, "`tokens` that each stream generates; 0 skips decode")
		flags.IntVar(&work.Depth, "d", 0, "`tokens` in the cache before either part")
		flags.IntVar(&work.Streams, "parallel", 1, "`streams` that decode at once; their rates are summed")
		flags.BoolVar(&work.Speculate, "speculate", false, "let streams draft; random weights fall into loops, which flatters the rate")
		flags.IntVar(&work.Verify, "verify", 0, "give each step of decode so many wrong `drafts`, and compare its time with a plain step's")
		batch := flags.Int("b", 0, "the most `tokens` in a step (default: the device's)")
		repeats := flags.Int("r", 5, "timed `runs` after one to warm up; the median is given")
		profile := flags.Bool("profile", false, "also time each kernel")
		asJSON := flags.Bool("json", false, "print JSON")
		return func(ctx context.Context, con console, _ []string) error {
			if min(work.Prefill, work.Decode, work.Depth, work.Verify) < 0 || min(work.Streams, *repeats) < 1 {
				return errors.New("-p, -n, -d and --verify cannot be negative, and --parallel and -r are at least 1")
			}
			if work.Speculate = work.Speculate || model.draftModel != ""; work.Speculate && work.Verify > 0 {
				return errors.New("--verify has drafts of its own, so it cannot be used with --speculate or -md")
			}
			options := work.Options()
			options.Batch = *batch
			return model.with(ctx, con, options, func(m *llm.Model) error {
				report, err := measure(ctx, m, model.devices, work, *repeats, *profile)
				if err != nil {
					return err
				}
				if *asJSON {
					return json.NewEncoder(con.out).Encode(report)
				}
				return report.print(con.out, work)
			})
		}
	},
}

// A speedReport has a rate of 0 for a part that was skipped.
type speedReport struct {
	Prefill        float64     `json:"prefill_tps"`
	Decode         float64     `json:"decode_tps"`
	Plain          float64     `json:"plain_decode_tps,omitempty"` // without drafts, if Decode has them
	PrefillJoules  float64     `json:"prefill_joules_per_token,omitempty"`
	DecodeJoules   float64     `json:"decode_joules_per_token,omitempty"`
	PrefillKernels []kernelRow `json:"prefill_kernels,omitempty"`
	DecodeKernels  []kernelRow `json:"decode_kernels,omitempty"`
}

type kernelRow struct {
	Name      string  `json:"name"`
	Calls     int     `json:"calls"`
	Micros    float64 `json:"total_us"`
	GBps      float64 `json:"gb_per_s"`
	Gops      float64 `json:"gop_per_s"`
	Registers int     `json:"registers,omitempty"`
	Occupancy float64 `json:"occupancy,omitempty"`
}

func measure(ctx context.Context, m *llm.Model, devices []backend.Device, work bench.Work, repeats int, profile bool) (r speedReport, err error) {
	timer, err := bench.NewTimer(ctx, m, work)
	if err != nil {
		return r, err
	}
	for _, part := range []struct {
		tokens       int
		run          func(context.Context) (float64, error)
		profile      func(context.Context) ([]bench.Kernel, error)
		rate, joules *float64
		rows         *[]kernelRow
	}{
		{work.Prefill, timer.Prefill, timer.ProfilePrefill, &r.Prefill, &r.PrefillJoules, &r.PrefillKernels},
		{work.Streams * work.Decode, timer.Decode, timer.ProfileDecode, &r.Decode, &r.DecodeJoules, &r.DecodeKernels},
	} {
		if part.tokens == 0 {
			continue
		}
		before, began := bench.Joules(devices), time.Now()
		compared := part.rate == &r.Decode && (work.Speculate || work.Verify > 0)
		if compared {
			r.Decode, r.Plain, err = bench.Alternate(ctx, repeats, timer.Decode, timer.Plain().Decode)
		} else {
			*part.rate, err = bench.Repeat(ctx, repeats, part.run)
		}
		if err != nil {
			return r, err
		}
		// The counters advance in ticks of a tenth of a second.
		if used := bench.Joules(devices) - before; used > 0 && !compared && time.Since(began) >= time.Second {
			*part.joules = used / float64((1+repeats)*part.tokens)
		}
		if !profile {
			continue
		}
		kernels, err := part.profile(ctx)
		if err != nil {
			return r, err
		}
		for _, k := range kernels {
			ns := float64(max(k.Duration, time.Nanosecond))
			*part.rows = append(*part.rows, kernelRow{k.Name, k.Calls, ns / 1e3, float64(k.Bytes) / ns, float64(k.Operations) / ns, k.Registers, k.Occupancy})
		}
	}
	return r, nil
}

func (r speedReport) print(w io.Writer, work bench.Work) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if work.Prefill > 0 {
		fmt.Fprintf(table, "prefill %d at depth %d: %.1f tokens/s%s\n", work.Prefill, work.Depth, r.Prefill, energy(r.PrefillJoules))
		printKernels(table, r.PrefillKernels)
	}
	if work.Decode > 0 {
		fmt.Fprintf(table, "decode %d × %d at depth %d: %.1f tokens/s%s\n", work.Streams, work.Decode, work.Depth, r.Decode, energy(r.DecodeJoules))
		if work.Verify > 0 {
			fmt.Fprintf(table, "without drafts: %.1f tokens/s, so a step that verifies %d takes %.3f times a plain one\n", r.Plain, work.Verify, r.Plain/r.Decode)
		} else if work.Speculate {
			fmt.Fprintf(table, "without drafts: %.1f tokens/s, so speculation gives %.3f times the rate\n", r.Plain, r.Decode/r.Plain)
		}
		printKernels(table, r.DecodeKernels)
	}
	return table.Flush()
}

func energy(joules float64) string {
	if joules == 0 {
		return ""
	}
	return fmt.Sprintf(", %.3g J/token", joules)
}

func printKernels(w io.Writer, rows []kernelRow) {
	if len(rows) == 0 {
		return
	}
	var calls int
	var total float64
	for _, k := range rows {
		calls, total = calls+k.Calls, total+k.Micros
	}
	fmt.Fprintln(w, "  KERNEL\tCALLS\tµS EACH\tµS IN ALL\tSHARE\tGB/S\tGOP/S\tREGISTERS\tOCCUPANCY")
	for _, k := range rows {
		fmt.Fprintf(w, "  %s\t%d\t%.1f\t%.1f\t%.1f%%\t%.1f\t%.1f", k.Name, k.Calls, k.Micros/float64(k.Calls), k.Micros, 100*k.Micros/total, k.GBps, k.Gops)
		if k.Registers > 0 {
			fmt.Fprintf(w, "\t%d\t%.0f%%\n", k.Registers, 100*k.Occupancy)
		} else {
			fmt.Fprint(w, "\t-\t-\n")
		}
	}
	fmt.Fprintf(w, "  all\t%d\t\t%.1f\n", calls, total)
}
