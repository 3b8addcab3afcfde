package auto_test

import (
	"slices"
	"testing"

	"github.com/heddle/heddle/backend/auto"
)

func TestAListDividesTheWorkers(t *testing.T) {
	for threads, want := range map[int][]int{7: {3, 2, 2}, 2: {1, 1, 1}} {
		devices, err := auto.OpenList("cpu, CPU,cpu:0", &auto.Options{Threads: threads})
		var got []int
		for _, d := range devices {
			got = append(got, d.Info().Processors)
			d.Close()
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%d threads became %v, %v; want %v", threads, got, err, want)
		}
	}
	for _, list := range []string{"cpu,", "auto,cpu", "cpu,abacus"} {
		if devices, err := auto.OpenList(list, nil); err == nil || devices != nil {
			t.Errorf("%q gave %v, %v", list, devices, err)
		}
	}
}
