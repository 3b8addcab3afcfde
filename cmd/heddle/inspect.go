package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

var inspectCommand = command{
	name:     "inspect",
	synopsis: "FILE [--json] [--plan [flags]]",
	summary:  "List the metadata and tensors of a GGUF file, or the memory that it needs; or describe an ONNX model",
	operands: 1,
	define: func(flags *flag.FlagSet) action {
		asJSON := flags.Bool("json", false, "print JSON, with every value in full")
		plan := flags.Bool("plan", false, "print the memory that the model would reserve under the other flags")
		loading := defineLoading(flags, 0)
		loading.defineProjector(flags)
		loading.defineSpeculation(flags)
		var options llm.Options
		defineSizes(flags, &options)
		return func(ctx context.Context, con console, operands []string) error {
			if isONNX(operands[0]) {
				if *plan {
					return errors.New("--plan is for GGUF files: an ONNX model's memory depends on its inputs")
				}
				return inspectONNX(ctx, con.out, operands[0], *asJSON)
			}
			if *plan {
				loading.model = operands[0]
				var made llm.Plan
				return loading.withFile(ctx, con, options, func(file *gguf.File, options *llm.Options) (err error) {
					made, err = llm.PlanFor(file, options)
					return err
				}, func() error { return printPlan(con.out, made, *asJSON) })
			}
			fsys, name, err := locateFile(ctx, con, operands[0])
			if err != nil {
				return err
			}
			file, err := gguf.OpenFS(fsys, name)
			if err != nil {
				return err
			}
			defer file.Close()
			if *asJSON {
				return printFileJSON(con.out, file)
			}
			return printFile(con.out, file)
		}
	},
}

func tensorBytes(t gguf.Tensor) int64 {
	size, _ := t.Type().Size(t.Shape()) // checked when the file was opened
	return size
}

func printFile(w io.Writer, file *gguf.File) error {
	var parameters, size int64
	counts := make(map[string]int)
	for _, t := range file.Tensors {
		parameters, size = parameters+int64(t.Shape().Elements()), size+tensorBytes(t)
		counts[t.Type().String()]++
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "GGUF version %d: %d parameters in %d bytes; %d tensors", file.Version, parameters, size, len(file.Tensors))
	for _, typ := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(table, ", %d %s", counts[typ], typ)
	}
	fmt.Fprint(table, "\n\nKEY\tTYPE\tVALUE\n")
	for key, value := range file.Metadata.All() {
		typ := strings.Replace(fmt.Sprintf("%T", value), "interface {}", "array", 1)
		fmt.Fprintf(table, "%s\t%s\t%s\n", printable(shorten(key)), typ, preview(reflect.ValueOf(value)))
	}
	fmt.Fprint(table, "\nTENSOR\tTYPE\tSHAPE\tBYTES\n")
	for _, t := range file.Tensors {
		fmt.Fprintf(table, "%s\t%v\t%v\t%d\n", printable(shorten(t.Name)), t.Type(), t.Shape(), tensorBytes(t))
	}
	return table.Flush()
}

func shorten(s string) string {
	if short := fmt.Sprintf("%.80s", s); len(short) < len(s) {
		return short + "…"
	}
	return s
}

// preview shows the start of a value on one line.
func preview(v reflect.Value) string {
	const shown = 6
	switch v.Kind() {
	case reflect.Interface:
		return preview(v.Elem())
	case reflect.String:
		return strconv.Quote(shorten(v.String()))
	case reflect.Slice:
		var items []string
		for i := range min(v.Len(), shown) {
			items = append(items, preview(v.Index(i)))
		}
		if v.Len() > shown {
			items = append(items, fmt.Sprintf("… %d in all", v.Len()))
		}
		return "[" + strings.Join(items, ", ") + "]"
	}
	return fmt.Sprint(v)
}

func printFileJSON(w io.Writer, file *gguf.File) error {
	type entry struct {
		Name  string `json:"name"`
		Type  string `json:"type"`
		Shape []int  `json:"shape"`
		Bytes int64  `json:"bytes"`
	}
	report := struct {
		Version  int            `json:"version"`
		Metadata map[string]any `json:"metadata"`
		Tensors  []entry        `json:"tensors"`
	}{file.Version, map[string]any{}, []entry{}}
	for key, value := range file.Metadata.All() {
		report.Metadata[key] = jsonValue(reflect.ValueOf(value))
	}
	for _, t := range file.Tensors {
		report.Tensors = append(report.Tensors, entry{t.Name, t.Type().String(), t.Shape(), tensorBytes(t)})
	}
	data, err := json.Marshal(report)
	if err != nil {
		return err
	}
	// JSON lets through DEL, the C1 controls and the marks that reorder text.
	out := bufio.NewWriter(w)
	for _, r := range string(data) {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(out, `\u%04x`, unit)
		}
	}
	out.WriteByte('\n')
	return out.Flush()
}

// jsonValue keeps bytes from becoming base64, and spells out the floats that JSON lacks.
func jsonValue(v reflect.Value) any {
	switch {
	case v.Kind() == reflect.Interface:
		return jsonValue(v.Elem())
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.String:
		items := make([]any, v.Len())
		for i := range items {
			items[i] = jsonValue(v.Index(i))
		}
		return items
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return fmt.Sprint(v)
	}
	return v.Interface()
}
