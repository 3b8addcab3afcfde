package card

import (
	"context"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend/backendtest"
	"github.com/heddle/heddle/backend/cuda"
)

var cases = flag.String("cases", "", "run only the conformance cases that match this `regexp`")

func TestSelftest(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cuda.Options{"cubin": {}, "PTX": {PTX: true}, "GeForce": asGeForce} {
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
const sanitizerShares = 7

var sanitizerTime = flag.Duration("sanitizer-time", 8*time.Minute, "start no case under a sanitizer after this long")

func TestSanitizer(t *testing.T) {
	t.Parallel()
	for tool, clean := range map[string]string{"memcheck": "ERROR SUMMARY: 0 errors", "racecheck": "RACECHECK SUMMARY: 0 hazards"} {
		t.Run(tool, func(t *testing.T) {
			c := beginParallel(t)
			sanitizer, err := exec.LookPath("compute-sanitizer")
			if err != nil {
				t.Skip(err)
			}
			const grace = 15 * time.Second // for the case that is running at the end
			ctx, cancel := context.WithTimeout(t.Context(), *sanitizerTime+grace)
			defer cancel()
			deadline := time.Now().Add(*sanitizerTime).Format(time.RFC3339)
			outputs := make([]string, sanitizerShares)
			var shares sync.WaitGroup
			for share := range outputs {
				shares.Go(func() {
					// One case asks for too much memory on purpose, which is an API error.
					output, err := runTask(ctx, "suite", sanitizer, "--tool", tool, "--report-api-errors", "no", "--print-limit", "4",
						"--show-backtrace", "no", os.Args[0], strconv.Itoa(share), *cases, deadline)
					if outputs[share] = output; err != nil || !strings.Contains(output, clean) {
						t.Errorf("share %d is not clean: %v", share, err)
					}
					t.Logf("share %d:\n%s", share, output)
				})
			}
			shares.Wait()
			all := strings.Join(outputs, "")
			c.note("%d small cases passed, and there was no time for %d", strings.Count(all, passed), strings.Count(all, late))
			if strings.Contains(all, late) {
				t.Fail()
			}
		})
	}
}

const passed, late = " passed in ", " was not started\n"

// suiteShare runs one share of the small cases that match a pattern, one at a time.
func suiteShare(args []string) error {
	runtime.GOMAXPROCS(1)
	share, pattern := args[0], regexp.MustCompile(args[1])
	deadline, err := time.Parse(time.RFC3339, args[2])
	if err != nil {
		return err
	}
	device, err := cuda.Open(&cuda.Options{NoBLAS: true})
	if err != nil {
		return err
	}
	defer device.Close()
	last := time.Now()
	return backendtest.TestDevice(context.Background(), device, &backendtest.Options{
		Quick: true,
		Match: func(name string) bool {
			mine := pattern.MatchString(name) && fmt.Sprint(crc32.ChecksumIEEE([]byte(name))%sanitizerShares) == share
			if mine && time.Now().After(deadline) {
				fmt.Print(name, late)
				return false
			}
			return mine
		},
		Report: func(r backendtest.Result) {
			if r.Err == nil {
				fmt.Printf("%s%s%.1f s\n", r.Name, passed, time.Since(last).Seconds())
			}
			last = time.Now()
		},
	})
}
