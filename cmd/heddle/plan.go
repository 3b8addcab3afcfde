package main

import (
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/heddle/heddle/llm"
)

// printPlan prints a plan even if it does not fit, which is then an error too.
func printPlan(w io.Writer, plan llm.Plan, asJSON bool) error {
	print := printPlanTable
	if asJSON {
		print = printPlanJSON
	}
	if err := print(w, plan); err != nil {
		return err
	}
	return plan.Err()
}

func printPlanTable(w io.Writer, plan llm.Plan) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "context %d, parallel %d, cache %d tokens, batch %d\n\n", plan.Context, plan.Parallel, plan.Cache, plan.Batch)
	fmt.Fprintln(table, "DEVICE\tLAYERS\tWEIGHTS\tCACHE\tSCRATCH\tTOTAL\tFREE")
	for _, m := range plan.Memory {
		fmt.Fprintf(table, "%s\t%d", m.Device, m.Layers)
		for _, bytes := range []int64{m.Weights, m.Cache, m.Scratch, m.Total(), m.Free} {
			fmt.Fprintf(table, "\t%.1f MB", float64(bytes)/1e6)
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

func printPlanJSON(w io.Writer, plan llm.Plan) error {
	var devices []map[string]any
	for _, m := range plan.Memory {
		devices = append(devices, map[string]any{
			"device": m.Device, "layers": m.Layers, "weights_bytes": m.Weights, "cache_bytes": m.Cache, "scratch_bytes": m.Scratch,
			"total_bytes": m.Total(), "free_bytes": m.Free,
		})
	}
	return json.NewEncoder(w).Encode(map[string]any{
		"context": plan.Context, "parallel": plan.Parallel, "cache": plan.Cache, "batch": plan.Batch, "devices": devices,
	})
}
