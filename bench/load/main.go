// Load sends traffic to any server that has OpenAI's /v1/completions, and prints the rate of
// output tokens, with percentiles of the time to the first token and between tokens.
//
// Each client streams one request, all at once, with a prompt of random token ids,
// temperature 0.7 and top-p 0.9. The rate is all output tokens over the wall time, prefill
// included. A row is CLIENTS,PROMPT,OUTPUT, and then any of penalty, logprobs and schema:
//
//	go run ./bench/load -url http://127.0.0.1:8080/v1 32,256,256 32,256,256,schema
//
// With no rows it runs those of docs/performance.md. A key is taken from $OPENAI_API_KEY.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"
)

var standardRows = strings.Fields(`32,256,256 32,256,256,penalty 32,256,256,logprobs 32,256,256,schema
	1,256,256 1,256,256,penalty 32,4096,512 256,256,256 1,30000,64`)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Stdout, os.Args[1:]); err != nil {
		log.Fatal("load: ", err)
	}
}

func run(ctx context.Context, out io.Writer, arguments []string) (err error) {
	const idleConnections = 4096 // so that a run after the first opens none
	s := server{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: idleConnections}}, key: os.Getenv("OPENAI_API_KEY")}
	defer s.client.CloseIdleConnections()
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	flags.StringVar(&s.url, "url", "http://127.0.0.1:8080/v1", "the server's base `URL`")
	flags.StringVar(&s.model, "model", "", "the model's `name`; the default is the first that the server lists")
	flags.IntVar(&s.vocabulary, "vocabulary", 30000, "prompts have token ids below this `number`")
	runs := flags.Int("r", 3, "timed `runs` of each row, of which the median rate is given")
	warm := flags.Bool("warm", true, "begin each row with a run that is not timed")
	_ = flags.Parse(arguments) // it exits on an error
	if *runs < 1 || s.vocabulary < 1 {
		return errors.New("-r and -vocabulary must be at least 1")
	}
	names := standardRows
	if flags.NArg() > 0 {
		names = flags.Args()
	}
	rows := make([]row, len(names))
	for i, name := range names {
		if rows[i], err = parseRow(name); err != nil {
			return err
		}
	}
	if s.url = strings.TrimSuffix(s.url, "/"); s.model == "" {
		if s.model, err = s.firstModel(ctx); err != nil {
			return err
		}
	}

	const layout = "%-22s %9s %27s %27s\n"
	fmt.Fprintf(out, layout, "", "", "ms to the first token", "ms between tokens")
	fmt.Fprintf(out, layout, "clients,prompt,output", "tokens/s", "p50      p90      p99", "p50      p90      p99")
	for i, r := range rows {
		all, rate, failure := s.repeat(ctx, r, *runs, *warm)
		if ctx.Err() != nil {
			return ctx.Err()
		} else if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", names[i], failure))
			fmt.Fprintf(out, "%-22s %9s\n", names[i], "failed")
		} else {
			fmt.Fprintf(out, layout, names[i], fmt.Sprintf("%.0f", rate), percentiles(all.first), percentiles(all.between))
		}
	}
	return err
}

// repeat returns the times of all runs of a row, and their median rate.
func (s *server) repeat(ctx context.Context, r row, runs int, warm bool) (all times, rate float64, err error) {
	var rates []float64
	for ; len(rates) < runs; warm = false {
		t, wall, err := s.load(ctx, r)
		if err != nil {
			return all, 0, err
		}
		if !warm {
			all.add(t)
			rates = append(rates, float64(t.tokens)/wall.Seconds())
		}
	}
	slices.Sort(rates)
	return all, percentile(rates, 50), nil
}

func percentiles(durations []time.Duration) (text string) {
	if len(durations) == 0 {
		return "-"
	}
	slices.Sort(durations)
	for _, p := range []float64{50, 90, 99} {
		text += fmt.Sprintf("%9.1f", percentile(durations, p).Seconds()*1e3)
	}
	return text
}

// percentile returns the least of some sorted values that p in a hundred of them do not exceed.
func percentile[T any](sorted []T, p float64) T {
	return sorted[int(math.Ceil(p*float64(len(sorted))/100))-1]
}
