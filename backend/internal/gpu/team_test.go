package gpu_test

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu/driver"
	"github.com/heddle/heddle/backend/internal/gpu/standin"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/internal/view"
	"github.com/heddle/heddle/tensor"
)

// A summing is a team whose programs are x → sum(sum(x) + x), where the last
// member has no term in the first sum.
type summing struct {
	executables     []backend.Executable
	inputs, outputs []backend.Buffer
}

// Rows of this width end inside a quad, and sumRows of them take two rounds among six members.
const sumRows, sumWidth = 400, 1001

func sumMembers(devices []backend.Device) (s *summing, members []backend.Member) {
	s = new(summing)
	for rank, d := range devices {
		dim := &op.Dim{Max: sumRows}
		value := func() *op.Value { return &op.Value{Shape: tensor.Shape{sumRows, sumWidth}, Dim: dim} }
		x, first, added, y := value(), value(), value(), value()
		term := []*op.Value{x}
		if rank == len(devices)-1 {
			term = nil
		}
		p := &op.Program{Dims: []*op.Dim{dim}, Inputs: []*op.Value{x}, Outputs: []*op.Value{y}, Nodes: []*op.Node{
			{Op: op.AllReduce{}, In: term, Out: []*op.Value{first}},
			{Op: op.Map{Func: op.Add}, In: []*op.Value{first, x}, Out: []*op.Value{added}},
			{Op: op.AllReduce{}, In: []*op.Value{added}, Out: []*op.Value{y}},
		}}
		in, out := must(d.Alloc(x.Bytes(), backend.Local)), must(d.Alloc(y.Bytes(), backend.Local))
		s.inputs, s.outputs = append(s.inputs, in), append(s.outputs, out)
		members = append(members, backend.Member{Device: d, Program: p, Buffers: map[*op.Value]backend.Buffer{x: in, y: out}})
	}
	return s, members
}

func newSumming(t *testing.T, devices []backend.Device) *summing {
	s, members := sumMembers(devices)
	s.executables = must(devices[0].(backend.Teamer).CompileTeam(members))
	t.Cleanup(func() {
		for _, e := range s.executables {
			e.Close()
		}
	})
	return s
}

// run returns the error of each member, or errWrong if its result is off by a bit.
func (s *summing) run(t *testing.T, rows int) []error {
	terms, first, want := make([][]float32, len(s.inputs)), make([]float32, rows*sumWidth), make([]float32, rows*sumWidth)
	for rank := range terms {
		for i := range first {
			if terms[rank] = append(terms[rank], float32(rand.NormFloat64())); rank < len(terms)-1 {
				first[i] += terms[rank][i]
			}
		}
	}
	for _, term := range terms {
		for i := range want {
			want[i] += first[i] + term[i]
		}
	}
	failures := make([]error, len(terms))
	var members sync.WaitGroup
	for rank, e := range s.executables {
		members.Go(func() {
			got := make([]float32, len(want))
			_, writeErr := s.inputs[rank].WriteAt(view.Bytes(terms[rank]), 0)
			runErr := cmp.Or(e.Start(t.Context(), []int{rows}), e.Wait())
			_, readErr := s.outputs[rank].ReadAt(view.Bytes(got), 0)
			if failures[rank] = cmp.Or(writeErr, runErr, readErr); failures[rank] == nil && !slices.Equal(got, want) {
				failures[rank] = errWrong
			}
		})
	}
	members.Wait()
	return failures
}

func (s *summing) check(t *testing.T, counts ...int) {
	for _, rows := range counts {
		if err := errors.Join(s.run(t, rows)...); err != nil {
			t.Errorf("%d rows: %v", rows, err)
		}
	}
}

func shares(t *testing.T, card *standin.Card, n int) (devices []backend.Device) {
	for i := range n {
		devices = append(devices, card.OpenShare(t, driver.Share{Index: i, Of: n}))
	}
	return devices
}

func linkedCards(t *testing.T, n int, link standin.Link, o standin.Options) (cards []*standin.Card, devices []backend.Device) {
	for i := range n {
		cards = append(cards, standin.NewCard(t, o))
		devices = append(devices, cards[i].Open(t))
		for _, earlier := range cards[:i] {
			earlier.Link(cards[i], link)
			cards[i].Link(earlier, link)
		}
	}
	return cards, devices
}

func TestSharesOfACard(t *testing.T) {
	card := standin.NewCard(t, standin.Options{Multiprocessors: 132, Overlap: true})
	for n, want := range map[int]int{1: 132, 2: 64, 3: 40, 7: 16} {
		if got := card.OpenShare(t, driver.Share{Index: n - 1, Of: n}).Info().Processors; got != want {
			t.Errorf("one of %d shares has %d multiprocessors, want %d", n, got, want)
		}
	}
	if _, err := card.TryOpen(driver.Share{Of: 17}); err == nil || !strings.Contains(err.Error(), "do not divide into 17") {
		t.Errorf("17 shares: %v", err)
	}
	thirds, whole := shares(t, card, 3), card.Open(t)
	teamer := thirds[0].(backend.Teamer)
	for _, other := range []backend.Device{whole, shares(t, card, 2)[1], shares(t, card, 3)[0]} {
		if teamer.CanTeam([]backend.Device{thirds[0], other}) {
			t.Error("devices with multiprocessors in common would wait for each other")
		}
	}
	newSumming(t, shares(t, card, 6)).check(t, 1, sumRows, 0, 3)
}

func TestPeerAccessIsTriedBeforeItIsUsed(t *testing.T) {
	for link, reason := range map[standin.Link]string{
		standin.Sound: "", standin.Slow: "", standin.Unlinked: "no peer access", standin.Corrupting: "did not arrive",
	} {
		var log strings.Builder
		_, devices := linkedCards(t, 2, link, standin.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		newSumming(t, devices).check(t, 1, 70, 1)

		want, got := randomBytes(4096), make([]byte, 4096)
		from, to := must(devices[1].Alloc(4096, backend.Local)), must(devices[0].Alloc(4096, backend.Local))
		must(from.WriteAt(want, 0))
		err := to.(backend.Copier).CopyFrom(from, 4096)
		must(to.ReadAt(got, 0))
		if reason == "" && (err != nil || !slices.Equal(got, want)) || reason != "" && err != errors.ErrUnsupported {
			t.Errorf("link %d: a copy gave %v, or the wrong bytes", link, err)
		}
		if !strings.Contains(log.String(), reason) || (log.Len() > 0) != (reason != "") {
			t.Errorf("link %d: the log has %q", link, &log)
		}
	}
}

func TestNCCLServesLargeSumsBetweenSoundCards(t *testing.T) {
	installed := standin.Options{NCCL: true, Overlap: true, Multiprocessors: 16}
	sound, soundDevices := linkedCards(t, 3, standin.Sound, installed)
	corrupting, corruptingDevices := linkedCards(t, 2, standin.Corrupting, installed)
	divided := standin.NewCard(t, installed)
	for _, devices := range [][]backend.Device{soundDevices, corruptingDevices, shares(t, divided, 2)} {
		newSumming(t, devices).check(t, 1, 260, 2)
	}
	for card, want := range map[*standin.Card]int64{sound[0]: 2, sound[2]: 2, corrupting[0]: 0, divided: 0} {
		if got := card.Counts().Collectives; got != want {
			t.Errorf("a card made %d of the library's sums, want %d", got, want)
		}
	}
}

func TestRCCLServesLargeSums(t *testing.T) {
	cards := []*standin.Card{standin.NewCard(t, standin.Options{NCCL: true}), standin.NewCard(t, standin.Options{NCCL: true})}
	cards[0].Link(cards[1], standin.Sound)
	cards[1].Link(cards[0], standin.Sound)
	newSumming(t, []backend.Device{cards[0].OpenAMD(t, standin.RDNA2), cards[1].OpenAMD(t, standin.RDNA2)}).check(t, 1, 260)
	if got := cards[1].Counts().Collectives; got != 2 {
		t.Errorf("a card made %d of the library's sums, want 2", got)
	}
}

// A member that went on alone would wait in the library for one that has failed.
func TestNoMemberCapturesASumAlone(t *testing.T) {
	for _, function := range []string{"cuModuleLoadData", "cuGraphInstantiateWithFlags"} {
		cards, devices := linkedCards(t, 2, standin.Sound, standin.Options{NCCL: true})
		spared := map[string]int{"cuModuleLoadData": 1}[function] // the one that tries peer access
		cards[1].Plant(function, spared, driver.OutOfMemory)
		_, members := sumMembers(devices)
		if _, err := devices[0].(backend.Teamer).CompileTeam(members); !driver.Is(err, driver.OutOfMemory) {
			t.Errorf("%s failed, and the team gave %v", function, err)
		}
	}
}

// The two teams reach the devices' threads in either order, among calls that wait for the whole card.
func TestTeamsShareDevicesWithOtherWork(t *testing.T) {
	devices := shares(t, standin.NewCard(t, standin.Options{TeamPatience: time.Minute}), 2)
	var all sync.WaitGroup
	for range 2 {
		s := newSumming(t, devices)
		all.Go(func() {
			for range 20 {
				if err := errors.Join(s.run(t, 1)...); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := range 100 {
		must(devices[i%2].Alloc(1, backend.Local)).Close()
	}
	all.Wait()
}

func TestATeamDoesNotWaitForEver(t *testing.T) {
	impatient := standin.Options{TeamPatience: 300 * time.Millisecond}
	t.Run("a member is not started", func(t *testing.T) {
		_, devices := linkedCards(t, 2, standin.Sound, impatient)
		e := newSumming(t, devices).executables[0]
		if err := cmp.Or(e.Start(t.Context(), []int{1}), e.Wait()); err == nil || !strings.Contains(err.Error(), "not started") {
			t.Errorf("got %v", err)
		}
	})
	for name, rows := range map[string]int{"a member's launch fails": 1, "it fails while NCCL waits": sumRows} {
		t.Run(name, func(t *testing.T) {
			options := impatient
			options.NCCL = rows == sumRows
			cards, devices := linkedCards(t, 2, standin.Sound, options)
			s := newSumming(t, devices)
			cards[1].Plant("cuGraphLaunch", 0, driver.OutOfMemory)
			// The members are now a run apart, so the next run must fail too.
			for _, err := range slices.Concat(s.run(t, rows), s.run(t, 1)) {
				if err == nil || err == errWrong {
					t.Errorf("got %v", err)
				}
			}
			eventually(t, "the aborts have returned", func(stacks string) bool { return !strings.Contains(stacks, "(*team).leave") })
		})
	}
	t.Run("a device is closed", func(t *testing.T) {
		_, devices := linkedCards(t, 2, standin.Sound, standin.Options{})
		s := newSumming(t, devices)
		devices[1].Close()
		for _, err := range s.run(t, 1) {
			if !errors.Is(err, backend.ErrClosed) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestASplitIsOneReplayOnEachCard(t *testing.T) {
	g := graph.New()
	weight := func(rows, columns int) graph.Value {
		data := make([]float32, rows*columns)
		for i := range data {
			data[i] = float32(math.Sin(float64(i*i))) / 8
		}
		return graph.Const(g, data, rows, columns)
	}
	x := g.Input(tensor.F32, g.Dim(8192), 64) // too large for coherent memory, so a pipeline copies between cards
	y := x
	for range 2 {
		y = y.Add(y.Linear(weight(192, 64)).ReLU().Linear(weight(64, 192)))
	}
	run := func(devices []backend.Device, stages int, profile bool) []float32 {
		p := must(g.Compile(t.Context(), devices[0], &graph.Options{Split: graph.Split{Peers: devices[1:], Stages: stages}}, y))
		defer p.Close()
		r := must(p.NewRunner())
		defer r.Close()
		if err := cmp.Or(graph.Set(r, x, slices.Repeat([]float32{1, -2, 3}, 64)), r.Run(t.Context())); err != nil {
			t.Fatal(err)
		}
		if sums := len(devices) > stages; profile && sums != strings.Contains(fmt.Sprint(must(r.Profile(t.Context()))), "AllReduce") {
			t.Errorf("the profile should show sums: %v", sums)
		}
		return must(graph.Get[float32](r, y, nil))
	}
	want := run([]backend.Device{standin.Open(t)}, 1, true)
	for _, c := range []struct {
		cards, stages int
		link          standin.Link
	}{{3, 1, standin.Sound}, {2, 2, standin.Slow}, {2, 1, standin.Corrupting}, {2, 2, standin.Corrupting}, {4, 2, standin.Sound}} {
		cards, devices := linkedCards(t, c.cards, c.link, standin.Options{})
		if !slices.EqualFunc(run(devices, c.stages, false), want, func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-4 }) {
			t.Errorf("%+v: the result is not that of one card", c)
		}
		for i, card := range cards {
			if n := card.Counts().Replays; n != 1 {
				t.Errorf("%+v: card %d did %d replays", c, i, n)
			}
		}
	}
	run(shares(t, standin.NewCard(t, standin.Options{}), 2), 1, true)
}
