// Chart draws the output of "heddle bench" beside a peer's rates for the same work,
// as an SVG.
//
//	heddle bench -m MODEL | go run ./bench/chart -peer llama.cpp -rates 9739,241 >chart.svg
package main

import (
	"flag"
	"fmt"
	"html"
	"io"
	"log"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// A row is one work, with both rates in tokens a second.
type row struct {
	work       string
	ours, peer float64
}

var measurement = regexp.MustCompile(`(?m)^((?:prefill|decode) [^:]+): ([\d.]+) tokens/s`)

func parse(output, peerRates string) ([]row, error) {
	lines, rates := measurement.FindAllStringSubmatch(output, -1), strings.Split(peerRates, ",")
	if len(lines) != len(rates) {
		return nil, fmt.Errorf("the input has %d rates, but -rates has %d", len(lines), len(rates))
	}
	rows := make([]row, len(lines))
	for i, line := range lines {
		ours, _ := strconv.ParseFloat(line[2], 64) // a malformed one is 0
		peer, err := strconv.ParseFloat(rates[i], 64)
		if err != nil || !(peer > 0 && ours > 0) {
			return nil, fmt.Errorf("%s and %q must be positive numbers", line[2], rates[i])
		}
		rows[i] = row{strings.TrimSuffix(line[1], " at depth 0"), ours, peer}
	}
	return rows, nil
}

// Sizes in pixels.
const width, rowHeight, barHeight, heading, labels, longestBar = 720, 46, 16, 44, 220, 370

// draw scales each pair of bars by the peer's rate, so that lengths show the ratio.
func draw(w io.Writer, title, peer string, rows []row) {
	best := 1.0
	for _, r := range rows {
		best = max(best, r.ours/r.peer)
	}
	fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="24" font-weight="bold">%s</text>
`, width, heading+len(rows)*rowHeight, html.EscapeString(title))
	bar := func(y int, ratio float64, colour, label string) {
		length := ratio / best * longestBar
		fmt.Fprintf(w, `<rect x="%d" y="%d" width="%.0f" height="%d" fill="%s"/><text x="%.0f" y="%d">%s</text>`+"\n",
			labels, y, length, barHeight, colour, labels+length+6, y+barHeight-3, html.EscapeString(label))
	}
	for i, r := range rows {
		y := heading + i*rowHeight
		fmt.Fprintf(w, `<text x="12" y="%d">%s</text>`+"\n", y+barHeight+4, html.EscapeString(r.work))
		bar(y, r.ours/r.peer, "#1f6feb", fmt.Sprintf("heddle, %.1f×", r.ours/r.peer))
		bar(y+barHeight+2, 1, "#afb8c1", peer)
	}
	fmt.Fprintln(w, "</svg>")
}

func main() {
	title := flag.String("title", "Tokens a second", "the `heading`")
	peer := flag.String("peer", "peer", "the peer's `name`")
	rates := flag.String("rates", "", "the peer's `rates`, in the input's order, with commas between")
	flag.Parse()
	output, err := io.ReadAll(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	rows, err := parse(string(output), *rates)
	if err != nil {
		log.Fatal(err)
	}
	draw(os.Stdout, *title, *peer, rows)
}
