package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/heddle/heddle/llm/hub"
)

const hubName = "OWNER/NAME[@REVISION][:QUANT]"

var pullCommand = command{
	name:     "pull",
	synopsis: hubName,
	summary:  "Download a model, or its newest version, and print the path of its file",
	operands: 1,
	define: func(*flag.FlagSet) action {
		return func(ctx context.Context, con console, operands []string) error {
			path, err := intoCache(ctx, con, hub.Fetch, operands[0], hub.Options{Update: true})
			if err == nil {
				_, err = fmt.Fprintln(con.out, path)
			}
			return err
		}
	},
}

var listCommand = command{
	name:    "list",
	summary: "List the models that have been downloaded or converted into the cache",
	define: func(*flag.FlagSet) action {
		return func(_ context.Context, con console, _ []string) error {
			entries, err := hub.List(nil)
			if err != nil {
				return err
			}
			table := tabwriter.NewWriter(con.out, 0, 0, 3, ' ', 0)
			fmt.Fprintln(table, "NAME\tREVISIONS\tQUANTS\tSIZE\tOF WHICH SOURCE")
			cell := func(words []string) string { return printable(cmp.Or(strings.Join(words, ","), "-")) }
			for _, e := range entries {
				name := cmp.Or(e.Folder, fmt.Sprintf("%s@%.12s", e.Repository, e.Commit))
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", printable(name), cell(e.Revisions), cell(e.Models), megabytes(e.Bytes), megabytes(e.SourceBytes))
			}
			return table.Flush()
		}
	},
}

var removeCommand = command{
	name:     "rm",
	synopsis: hubName + " [--source]",
	summary:  "Delete a downloaded model, or the conversions of a folder",
	operands: 1,
	define: func(flags *flag.FlagSet) action {
		source := flags.Bool("source", false, "delete only the safetensors from which the model was converted")
		return func(ctx context.Context, con console, operands []string) error {
			remove := hub.Remove
			if *source {
				remove = hub.RemoveSource
			}
			bytes, err := remove(ctx, operands[0], nil)
			if err == nil {
				_, err = fmt.Fprintln(con.out, "deleted", megabytes(bytes))
			}
			return err
		}
	},
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.0f MB", float64(bytes)/1e6) }
