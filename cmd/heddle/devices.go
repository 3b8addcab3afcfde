package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"strings"
	"text/tabwriter"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
)

var devicesCommand = command{
	name:     "devices",
	synopsis: "[--json]",
	summary:  "List the devices, and say why a backend is unavailable",
	define: func(flags *flag.FlagSet) action {
		asJSON := flags.Bool("json", false, "print JSON, with memory in bytes")
		return func(_ context.Context, con console, _ []string) error {
			if *asJSON {
				return printDevicesJSON(con.out, auto.List())
			}
			return printDevices(con.out, auto.List())
		}
	},
}

const gibibyte = 1 << 30

func printDevices(w io.Writer, backends []auto.Backend) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "DEVICE\tDESCRIPTION\tPROCESSORS\tMEMORY\tFREE\tFEATURES\n")
	for _, b := range backends {
		for _, d := range b.Devices {
			fmt.Fprintf(table, "%s\t%s\t%d\t%.1f GiB\t%.1f GiB\t%s\n", d.Name, printable(d.Description), d.Processors,
				float64(d.Memory)/gibibyte, float64(d.FreeMemory)/gibibyte, strings.Join(d.Features, " "))
		}
	}
	for _, b := range backends {
		for _, d := range b.Devices {
			if d.ID != "" {
				fmt.Fprintf(table, "\n%s is %s%s\n", d.Name, d.ID, sensorText(d.Telemetry))
			}
		}
		if b.Err != nil {
			fmt.Fprintf(table, "\nUnavailable in %s: %s\n", b.Name, printable(strings.ReplaceAll(b.Err.Error(), "\n", "; ")))
		}
	}
	return table.Flush()
}

// sensors returns the readings that a card gave, by their names in JSON.
func sensors(t *backend.Telemetry) map[string]float64 {
	if t == nil {
		return nil
	}
	readings := map[string]float64{"used_memory": t.UsedMemory, "utilization": t.Utilization, "watts": t.Watts, "joules": t.Joules}
	maps.DeleteFunc(readings, func(_ string, reading float64) bool { return math.IsNaN(reading) })
	return readings
}

func sensorText(t *backend.Telemetry) (text string) {
	readings := sensors(t)
	if bytes, ok := readings["used_memory"]; ok {
		text += fmt.Sprintf(", %.1f GiB in use", bytes/gibibyte)
	}
	if share, ok := readings["utilization"]; ok {
		text += fmt.Sprintf(", %.0f%% busy", 100*share)
	}
	if watts, ok := readings["watts"]; ok {
		text += fmt.Sprintf(", %.0f W", watts)
	}
	return text
}

func printDevicesJSON(w io.Writer, backends []auto.Backend) error {
	type device struct {
		Name        string             `json:"name"`
		Backend     string             `json:"backend"`
		Description string             `json:"description"`
		Processors  int                `json:"processors"`
		Memory      int64              `json:"memory"`
		FreeMemory  int64              `json:"free_memory"`
		Features    []string           `json:"features"`
		ID          string             `json:"id,omitempty"`
		Coherence   string             `json:"coherent_memory"`
		PageFaults  bool               `json:"page_faults"`
		Telemetry   map[string]float64 `json:"telemetry,omitempty"`
	}
	report := struct {
		Devices     []device          `json:"devices"`
		Unavailable map[string]string `json:"unavailable"` // the reason, by backend
	}{[]device{}, map[string]string{}}
	for _, b := range backends {
		for _, d := range b.Devices {
			features := append([]string{}, d.Features...)
			report.Devices = append(report.Devices, device{
				d.Name, b.Name, d.Description, d.Processors, d.Memory, d.FreeMemory, features,
				d.ID, d.Coherence.String(), d.PageFaults, sensors(d.Telemetry),
			})
		}
		if b.Err != nil {
			report.Unavailable[b.Name] = b.Err.Error()
		}
	}
	return json.NewEncoder(w).Encode(report)
}
