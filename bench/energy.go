package bench

import (
	"math"

	"github.com/heddle/heddle/backend"
)

// Joules reads the energy counters of the devices' cards, each card once, and
// returns their sum. It is NaN if none has a counter. Only a difference over a
// second or more means anything, and it includes all else that runs on the cards.
func Joules(devices []backend.Device) float64 {
	cards := map[string]float64{}
	for _, d := range devices {
		if monitor, ok := d.(backend.Monitor); ok {
			if t, err := monitor.Telemetry(); err == nil {
				cards[d.Info().ID] = t.Joules
			}
		}
	}
	if len(cards) == 0 {
		return math.NaN()
	}
	var total float64
	for _, joules := range cards {
		total += joules
	}
	return total
}
