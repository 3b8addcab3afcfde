package main

import (
	"strings"
	"testing"
)

func TestBarsShowTheRatio(t *testing.T) {
	const output = "model on cpu\nprefill 512 at depth 0: 300.0 tokens/s\ndecode 8 × 128 at depth 256: 10.0 tokens/s, 1.3 J/token\n"
	rows, err := parse(output, "150,20")
	if err != nil {
		t.Fatal(err)
	}
	var svg strings.Builder
	draw(&svg, "a < b", "peer", rows)
	for _, want := range []string{"a &lt; b", ">prefill 512<", "at depth 256<", `width="370"`, `width="185"`, "2.0×", "0.5×"} {
		if !strings.Contains(svg.String(), want) {
			t.Errorf("%s is not in\n%s", want, &svg)
		}
	}
	for _, rates := range []string{"150", "150,0", "150,x"} {
		if _, err := parse(output, rates); err == nil {
			t.Errorf("the rates %s were accepted", rates)
		}
	}
}
