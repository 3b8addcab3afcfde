package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strconv"

	"github.com/heddle/heddle/bench"
)

// A peer is the llama-bench of llama.cpp or of ik_llama.cpp.
type peer struct {
	program, model string
	threads        int
	work           bench.Work
	variants       [][]string
}

type result struct {
	Rate    float64 `json:"avg_ts"`
	Commit  string  `json:"build_commit"`
	variant []string
}

// best times one prefill or one decode in each variant, and returns the fastest.
func (p peer) best(ctx context.Context, w bench.Work) (best result, err error) {
	args, err := p.arguments(ctx, w)
	if err != nil {
		return best, err
	}
	if len(p.variants) == 0 {
		p.variants = [][]string{nil}
	}
	for _, variant := range p.variants {
		output, err := exec.CommandContext(ctx, p.program, slices.Concat(args, variant)...).Output()
		if exit, ok := errors.AsType[*exec.ExitError](err); ok {
			return best, fmt.Errorf("%s: %w: %s", p.program, err, bytes.TrimSpace(exit.Stderr))
		} else if err != nil {
			return best, err
		}
		var results []result
		if json.Unmarshal(output, &results) != nil || len(results) == 0 {
			return best, fmt.Errorf("%s printed no results: %.200q", p.program, output)
		}
		for _, r := range results {
			if r.Rate > best.Rate {
				best = result{r.Rate, r.Commit, variant}
			}
		}
	}
	return best, nil
}

func (p peer) arguments(ctx context.Context, w bench.Work) ([]string, error) {
	n := strconv.Itoa
	args := []string{"-m", p.model, "-t", n(p.threads), "-r", "1", "-o", "json"}
	if w.Depth == 0 {
		return append(args, "-p", n(w.Prefill), "-n", n(w.Decode)), nil
	}
	help, _ := exec.CommandContext(ctx, p.program, "-h").CombinedOutput() // a failure shows in the run itself
	switch {
	case bytes.Contains(help, []byte("--n-depth")):
		return append(args, "-p", n(w.Prefill), "-n", n(w.Decode), "-d", n(w.Depth)), nil
	case w.Decode > 0:
		return append(args, "-p", "0", "-n", "0", "-gp", n(w.Depth)+","+n(w.Decode)), nil
	}
	return nil, errors.New("this peer cannot time prefill at a depth; pass -p 0")
}
