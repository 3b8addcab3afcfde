package card

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda"
)

var cases = flag.String("cases", "", "run only the conformance cases that match this `regexp`")

func TestSelftest(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cuda.Options{"cubin": {}, "PTX": {PTX: true}} {
		t.Run(name, func(t *testing.T) {
			c := beginParallel(t)
			device, count := c.gpu(options), 0
			err := backendtest.TestDevice(t.Context(), device, &backendtest.Options{
				Quick: testing.Short(), Match: regexp.MustCompile(*cases).MatchString, Report: func(backendtest.Result) { count++ },
			})
			c.note("%d cases on %s", count, device.Info().Features[0])
			c.must(err)
		})
	}
}

// sanitizerShares is how many processes divide the suite: a sanitizer does most
// of its work on one host thread.
const sanitizerShares = 4

func TestSanitizer(t *testing.T) {
	t.Parallel()
	for tool, clean := range map[string]string{"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"} {
		t.Run(tool, func(t *testing.T) {
			c := beginParallel(t)
			sanitizer, err := exec.LookPath("compute-sanitizer")
			if err != nil {
				t.Skip(err)
			}
			var shares sync.WaitGroup
			counts := make([]int, sanitizerShares)
			for share := range counts {
				shares.Go(func() {
					// One case asks for too much memory on purpose, which is an API error.
					output, err := runTask(t, "suite", sanitizer, "--tool", tool, "--report-api-errors", "no", "--print-limit", "4",
						"--show-backtrace", "no", os.Args[0], strconv.Itoa(share), *cases)
					if counts[share] = strings.Count(output, passed); err != nil || !strings.Contains(output, clean) {
						t.Errorf("%v\n%s", err, strings.ReplaceAll(output, passed, ""))
					}
				})
			}
			shares.Wait()
			c.note("small cases passed in each process: %v", counts)
		})
	}
}

const passed = "a case passed\n"

// suiteShare runs one share of the small cases that match a pattern.
func suiteShare(args []string) error {
	device, err := cuda.Open(&cuda.Options{NoBLAS: true})
	if err != nil {
		return err
	}
	defer device.Close()
	share, pattern := args[0], regexp.MustCompile(args[1])
	return backendtest.TestDevice(context.Background(), device, &backendtest.Options{
		Quick: true,
		Match: func(name string) bool {
			return pattern.MatchString(name) && fmt.Sprint(crc32.ChecksumIEEE([]byte(name))%sanitizerShares) == share
		},
		Report: func(r backendtest.Result) {
			if r.Err == nil {
				fmt.Print(passed)
			}
		},
	})
}
