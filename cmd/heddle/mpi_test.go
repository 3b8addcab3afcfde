//go:build linux && !nogpu

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/internal/testenv"
)

// launchers start two ranks that talk over TCP on loopback.
var launchers = map[string]struct {
	command      []string
	otherLibrary string
}{
	"mpich": {
		[]string{"mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-genv", "UCX_TLS", "self,tcp", "-genv", "UCX_NET_DEVICES", "lo"},
		"libmpi.so.40",
	},
	"openmpi": {
		[]string{"mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", "self,tcp",
			"--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"},
		"libmpich.so.12",
	},
}

// TestAsRank is the binary, when a launcher runs the tests' executable.
func TestAsRank(t *testing.T) {
	args := os.Getenv("HEDDLE_TEST_RANK")
	if args == "" {
		t.Skip("run by TestMPI")
	}
	fmt.Fprintf(os.Stderr, "rank %s%s has pid %d\n", os.Getenv("PMI_RANK"), os.Getenv("OMPI_COMM_WORLD_RANK"), os.Getpid())
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	status := execute(ctx, console{os.Stdin, os.Stdout, os.Stderr}, strings.Split(args, "\n"))
	// A nil pointer is a panic only while Go's signal handler is in place.
	defer func() {
		if recover() != nil {
			os.Exit(status)
		}
	}()
	var missing *console
	t.Log(missing.in)
}

func mpirun(t *testing.T, launcher string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	t.Cleanup(cancel)
	command := launchers[launcher].command
	cmd := exec.CommandContext(ctx, testenv.Tool(t, command[0]), slices.Concat(command[1:], []string{"-n", "2", os.Args[0], "-test.run=^TestAsRank$"})...)
	cmd.Env = append(os.Environ(), "HEDDLE_TEST_RANK="+strings.Join(append(args, "--mpi", "--device", "cpu"), "\n"))
	cmd.WaitDelay = 5 * time.Second
	cmd.Cancel = func() error {
		t.Error("the job hangs")
		return cmd.Process.Signal(syscall.SIGTERM)
	}
	return cmd
}

func outputOf(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v\n%s%s", err, out, stderr.String())
	}
	return string(out)
}

// serveOnRanks starts a server, and returns its URL, the ranks' pids, and a
// function that waits for the job's end.
func serveOnRanks(t *testing.T, cmd *exec.Cmd) (url string, pids [2]int, wait func() (log string, err error)) {
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	var log string
	for lines := bufio.NewScanner(stderr); (url == "" || pids[0] == 0 || pids[1] == 0) && lines.Scan(); {
		log += lines.Text() + "\n"
		url = regexp.MustCompile(`http://[\d.:]+`).FindString(log)
		for _, match := range regexp.MustCompile(`rank (\d) has pid (\d+)`).FindAllStringSubmatch(log, -1) {
			pids[match[1][0]-'0'], _ = strconv.Atoi(match[2])
		}
	}
	if url == "" || pids[0] == 0 || pids[1] == 0 {
		t.Fatalf("%v\n%s", cmd.Wait(), log)
	}
	return url, pids, func() (string, error) {
		rest, _ := io.ReadAll(stderr)
		return log + string(rest), cmd.Wait()
	}
}

// freePort is given to every rank, of which only one may listen.
func freePort(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func TestMPI(t *testing.T) {
	const model = "synthetic:llama-tiny:f32"
	type score struct{ Perplexity float64 }
	type plan struct {
		Devices []struct {
			Weights float64 `json:"weights_bytes"`
		}
	}
	perplexity := []string{"perplexity", "-m", model, "-f", testenv.Data(t, "text/war-and-peace-book1.txt"), "-c", "256", "--chunks", "2", "--json"}
	wantScore := decodeJSON[score](t, succeed(t, append(perplexity, "--device", "cpu")...)).Perplexity
	generate := []string{"run", "-m", model, "-p", "a b", "-n", "12", "--temp", "0"}
	wantText := succeed(t, append(generate, "--device", "cpu")...)
	weights := decodeJSON[plan](t, succeed(t, "inspect", model, "--plan", "--json", "--device", "cpu")).Devices[0].Weights

	for name, launcher := range launchers {
		for _, mode := range []string{"layer", "tensor"} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				output := func(args ...string) string {
					return outputOf(t, mpirun(t, name, slices.Concat(args, []string{"--split-mode", mode})...))
				}
				if got := decodeJSON[score](t, output(perplexity...)).Perplexity; !(math.Abs(got/wantScore-1) < 0.002) {
					t.Errorf("the perplexity is %v, and %v on one device", got, wantScore)
				}
				if got := output(generate...); got != wantText {
					t.Errorf("the text is %q, and %q on one device", got, wantText)
				}
				if mode == "tensor" {
					quantized := slices.Concat(generate, []string{"--cache-type", "q8_0"})
					if got, want := output(quantized...), succeed(t, append(quantized, "--device", "cpu")...); got != want {
						t.Errorf("with a Q8_0 cache the text is %q, and %q on one device", got, want)
					}
				}
				p := decodeJSON[plan](t, output("inspect", model, "--plan", "--json"))
				if len(p.Devices) != 2 || max(p.Devices[0].Weights, p.Devices[1].Weights) > 0.6*weights {
					t.Errorf("the ranks hold %v of %v bytes", p.Devices, weights)
				}
			})
		}

		for ending, c := range map[string]struct {
			rank   int
			signal syscall.Signal
			want   string
		}{
			"stopped": {0, syscall.SIGTERM, ""},
			"killed":  {1, syscall.SIGKILL, ""},
			"frozen":  {1, syscall.SIGSTOP, "rank 1 has been silent"},
		} {
			t.Run(name+"/"+ending, func(t *testing.T) {
				cmd := mpirun(t, name, "serve", "-m", model, "--port", freePort(t), "--split-mode", "tensor", "--mpi-timeout", "4s")
				url, pids, wait := serveOnRanks(t, cmd)
				complete := func() bool {
					response, err := http.Post(url+"/v1/completions", "application/json", strings.NewReader(`{"prompt": "a", "max_tokens": 4}`))
					return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
				}
				if !complete() {
					t.Error("the server does not answer")
				}
				if err := syscall.Kill(pids[c.rank], c.signal); err != nil {
					t.Fatal(err)
				}
				if ending != "stopped" && complete() {
					t.Error("the server answers without a rank")
				}
				log, err := wait()
				if (err == nil) != (ending == "stopped") || !strings.Contains(log, c.want) {
					t.Errorf("the job ended with %v:\n%s", err, log)
				}
			})
		}

		t.Run(name+"/other library", func(t *testing.T) {
			cmd := mpirun(t, name, generate...)
			cmd.Env = append(cmd.Env, "HEDDLE_MPI_LIBRARY="+launcher.otherLibrary, "UCX_TLS=self", "OMPI_MCA_btl=self", "OMPI_MCA_pml=ob1", "OMPI_MCA_ess_singleton_isolated=1")
			if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "the launcher started 2 ranks, but") {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

func TestMPIErrors(t *testing.T) {
	t.Setenv("HEDDLE_MPI_LIBRARY", "libmissing.so")
	fail(t, "no MPI library loads", "run", "-m", "x.gguf", "--mpi")
	fail(t, "-ngl cannot be used", "run", "-m", "x.gguf", "--mpi", "-ngl", "1")
}

func TestDeviceForRank(t *testing.T) {
	device := func(name string) auto.Description { return auto.Description{Info: backend.Info{Name: name}} }
	list := func() []auto.Backend {
		return []auto.Backend{
			{Name: "hip"},
			{Name: "cuda", Devices: []auto.Description{device("cuda:0"), device("cuda:1")}},
			{Name: "cpu", Devices: []auto.Description{device("cpu")}},
		}
	}
	for flag, want := range map[string]string{
		"auto": "cuda:1", "cuda": "cuda:1", "cuda:0": "cuda:0", "cpu": "cpu", "hip": "hip", "cuda:2, cuda:3": "cuda:3", "MIG-a,MIG-b,MIG-c": "MIG-a",
	} {
		if got := deviceForRank(flag, 3, list); got != want {
			t.Errorf("--device %s gives the fourth rank %s, want %s", flag, got, want)
		}
	}
}
