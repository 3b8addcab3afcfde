package main

import (
	"fmt"
	"math"
	"net/http"

	"github.com/VictoriaMetrics/metrics"

	"github.com/heddle/heddle/backend"
)

// withHardware serves the figures of the devices and the process after those of the models.
func withHardware(models http.Handler, devices []backend.Device) http.HandlerFunc {
	metrics.ExposeMetadata(true)
	return func(w http.ResponseWriter, r *http.Request) {
		models.ServeHTTP(w, r)
		readSensors(devices).WritePrometheus(w)
		metrics.WriteProcessMetrics(w)
	}
}

// readSensors returns whatever the devices' hardware reports.
func readSensors(devices []backend.Device) *metrics.Set {
	set := metrics.NewSet()
	for _, device := range devices {
		monitor, ok := device.(backend.Monitor)
		if !ok {
			continue
		}
		t, err := monitor.Telemetry()
		if err != nil {
			continue
		}
		label := fmt.Sprintf("{device=%q}", device.Info().Name)
		for name, value := range map[string]float64{"memory_used_bytes": t.UsedMemory, "utilization_ratio": t.Utilization, "power_watts": t.Watts} {
			if !math.IsNaN(value) {
				set.GetOrCreateGauge("heddle_device_"+name+label, nil).Set(value)
			}
		}
		if !math.IsNaN(t.Joules) {
			set.GetOrCreateFloatCounter("heddle_device_energy_joules_total" + label).Set(t.Joules)
		}
	}
	return set
}
