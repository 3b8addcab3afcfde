package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/safetensors"
	"github.com/heddle/heddle/tensor"
)

var onnxCommand = command{
	name:     "onnx",
	synopsis: "MODEL.onnx --inputs IN.safetensors [--outputs OUT.safetensors] [flags]",
	summary:  "Run an ONNX model on the tensors of a file, and time it",
	operands: 1,
	define: func(flags *flag.FlagSet) action {
		var job onnxJob
		flags.StringVar(&job.inputs, "inputs", "", "the safetensors `file` of the inputs, by their names and in their types")
		flags.StringVar(&job.outputs, "outputs", "", "the safetensors `file` to write the outputs to")
		flags.StringVar(&job.device, "device", "auto", "the `device`, such as cpu or cuda:0; auto is the first GPU, or else the CPU")
		flags.IntVar(&job.threads, "t", 0, "CPU `threads`; 0 is the cores that the process may use")
		flags.IntVar(&job.repeats, "r", 0, "timed `runs` after the first, which loads and compiles; the median is given")
		flags.BoolVar(&job.profile, "profile", false, "also time each kernel")
		flags.Func("quantize", "quantize the matrices to this `type`, such as Q8_0, as they load", func(s string) (err error) {
			job.options.Quantize, err = tensor.ParseType(s)
			return err
		})
		return func(ctx context.Context, con console, operands []string) error { return job.run(ctx, con, operands[0]) }
	},
}

type onnxJob struct {
	inputs, outputs, device string
	threads, repeats        int
	profile                 bool
	options                 onnx.Options
}

func (j *onnxJob) run(ctx context.Context, con console, path string) (err error) {
	if j.repeats < 0 {
		return errors.New("-r cannot be negative")
	}
	inputs, err := readTensors(j.inputs)
	if err != nil {
		return err
	}
	if err := j.checkOutputs(); err != nil {
		return err
	}
	var m *onnx.Model
	var outputs map[string]*tensor.Tensor
	var start time.Time
	// The first run is part of loading, since it compiles.
	devices, err := auto.Load(j.device, &auto.Options{Threads: j.threads, Logger: logger(con)}, func(devices []backend.Device) (err error) {
		j.options.Devices, start = devices, time.Now()
		if m, err = onnx.Open(ctx, path, &j.options); err != nil {
			return err
		}
		if outputs, err = m.Run(ctx, inputs); err != nil {
			m.Close()
		}
		return err
	})
	if err != nil {
		return err
	}
	defer closeAll(devices)
	defer m.Close()
	table := tabwriter.NewWriter(con.out, 0, 0, 2, ' ', 0)
	defer func() { err = cmp.Or(err, table.Flush()) }()
	first := time.Since(start)
	for _, v := range m.Outputs() {
		fmt.Fprintf(table, "%s\t%v%v\n", printable(v.Name), v.Type, outputs[v.Name].Shape())
	}
	fmt.Fprintf(table, "loading and the first run on %s: %.3f ms\n", j.options.Devices[0].Info().Name, first.Seconds()*1e3)
	if err := writeTensors(j.outputs, outputs); err != nil {
		return err
	}
	return j.measure(ctx, table, m, inputs)
}

func (j *onnxJob) measure(ctx context.Context, w io.Writer, m *onnx.Model, inputs map[string]*tensor.Tensor) error {
	var times []time.Duration
	for range j.repeats {
		start := time.Now()
		if _, err := m.Run(ctx, inputs); err != nil {
			return err
		}
		times = append(times, time.Since(start))
	}
	if slices.Sort(times); len(times) > 0 {
		fmt.Fprintf(w, "median of %d runs: %.3f ms (fastest %.3f ms)\n", len(times), times[len(times)/2].Seconds()*1e3, times[0].Seconds()*1e3)
	}
	if !j.profile {
		return nil
	}
	timings, err := m.Profile(ctx, inputs)
	printKernels(w, kernelRows(timings))
	return err
}

// kernelRows adds up the timings of each kernel and shapes, and puts the slowest first.
func kernelRows(timings []backend.Timing) (rows []kernelRow) {
	totals, calls := map[string]backend.Timing{}, map[string]int{}
	for _, t := range timings {
		t.Name += " " + printable(t.Shapes)
		sum := totals[t.Name]
		t.Duration, t.Bytes, t.Operations = t.Duration+sum.Duration, t.Bytes+sum.Bytes, t.Operations+sum.Operations
		totals[t.Name] = t
		calls[t.Name]++
	}
	for name, t := range totals {
		ns := float64(max(t.Duration, time.Nanosecond))
		rows = append(rows, kernelRow{name, calls[name], ns / 1e3, float64(t.Bytes) / ns, float64(t.Operations) / ns, t.Registers, t.Occupancy})
	}
	slices.SortFunc(rows, func(a, b kernelRow) int { return cmp.Compare(b.Micros, a.Micros) })
	return rows
}

// readTensors gives none for no path, as a model without inputs needs.
func readTensors(path string) (map[string]*tensor.Tensor, error) {
	if path == "" {
		return nil, nil
	}
	file, err := safetensors.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if names := slices.Sorted(maps.Keys(file.Unsupported)); len(names) > 0 {
		return nil, fmt.Errorf("%s: the type of %q, %s, is not supported", path, names[0], file.Unsupported[names[0]])
	}
	tensors := map[string]*tensor.Tensor{}
	for _, t := range file.Tensors {
		if tensors[t.Name], err = tensor.Read(t); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	return tensors, nil
}

// checkOutputs keeps a slip on the command line from destroying the model or the inputs.
func (j *onnxJob) checkOutputs() error {
	old, err := os.Stat(j.outputs)
	if err != nil || !old.Mode().IsRegular() || old.Size() == 0 {
		return nil
	}
	if inputs, err := os.Stat(j.inputs); err == nil && os.SameFile(old, inputs) {
		return fmt.Errorf("--outputs would overwrite the inputs, %s", j.inputs)
	}
	file, err := safetensors.Open(j.outputs)
	if err != nil {
		return fmt.Errorf("the output, %s, exists and is not a safetensors file, so it is not replaced", j.outputs)
	}
	return file.Close()
}

func writeTensors(path string, tensors map[string]*tensor.Tensor) error {
	if path == "" {
		return nil
	}
	var list []safetensors.Tensor
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		list = append(list, safetensors.Tensor{Name: name, Source: tensors[name]})
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return cmp.Or(safetensors.Write(file, list, nil), file.Close())
}

func isONNX(path string) bool { return strings.HasSuffix(strings.ToLower(path), ".onnx") }

func inspectONNX(ctx context.Context, w io.Writer, path string, asJSON bool) error {
	m, err := onnx.Open(ctx, path, nil)
	if err != nil {
		return err
	}
	defer m.Close()
	about := m.Metadata()
	if asJSON {
		describe := func(values []onnx.Value) []any {
			list := []any{}
			for _, v := range values {
				list = append(list, map[string]any{"name": v.Name, "type": v.Type.String(), "shape": v.Shape, "axes": v.Axes})
			}
			return list
		}
		return json.NewEncoder(w).Encode(map[string]any{
			"producer": about.Producer, "doc": about.Doc, "metadata": about.Properties, "opsets": about.Opsets,
			"operators": about.Operators, "inputs": describe(m.Inputs()), "outputs": describe(m.Outputs()),
		})
	}

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(kind, name string, value any) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", kind, printable(name), shorten(printable(fmt.Sprint(value))))
	}
	fmt.Fprintf(table, "ONNX model from %s\n\n", printable(cmp.Or(about.Producer, "an unnamed producer")))
	for _, v := range m.Inputs() {
		row("input", v.Name, v)
	}
	for _, v := range m.Outputs() {
		row("output", v.Name, v)
	}
	for _, domain := range slices.Sorted(maps.Keys(about.Opsets)) {
		row("opset", cmp.Or(domain, "ai.onnx"), about.Opsets[domain])
	}
	for _, key := range slices.Sorted(maps.Keys(about.Properties)) {
		row("metadata", key, about.Properties[key])
	}
	for _, name := range slices.Sorted(maps.Keys(about.Operators)) {
		row("operator", name, about.Operators[name])
	}
	return table.Flush()
}
