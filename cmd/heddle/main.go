// Command heddle runs, serves, converts and inspects language models.
// Run "heddle help" for its commands.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
)

// commands is in the order of the help text. Each has a file of its own.
var commands = []command{
	runCommand,
	serveCommand,
	embedCommand,
	classifyCommand,
	transcribeCommand,
	onnxCommand,
	benchCommand,
	perplexityCommand,
	tokenizeCommand,
	pullCommand,
	listCommand,
	removeCommand,
	convertCommand,
	inspectCommand,
	devicesCommand,
	selftestCommand,
	versionCommand,
}

type command struct {
	name     string
	synopsis string // what follows the name in the usage line
	summary  string
	operands int // the number of arguments that are not flags

	// define declares the command's flags, and returns what runs once they are parsed.
	define func(flags *flag.FlagSet) action
}

type action func(ctx context.Context, con console, operands []string) error

// A console is the standard streams: results go to out, and progress to err.
type console struct {
	in       io.Reader
	out, err io.Writer
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	os.Exit(execute(ctx, console{os.Stdin, os.Stdout, os.Stderr}, os.Args[1:]))
}

// execute runs a command line and returns its exit status.
func execute(ctx context.Context, con console, args []string) int {
	err := dispatch(ctx, con, args)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(con.err, "heddle:", printable(strings.ReplaceAll(err.Error(), "\n", "; ")))
	return 1
}

func dispatch(ctx context.Context, con console, args []string) error {
	switch {
	case len(args) == 2 && args[0] == "help":
		args = []string{args[1], "-h"}
	case len(args) == 1 && (args[0] == "-version" || args[0] == "--version"):
		args = []string{"version"}
	case len(args) == 0 || slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]):
		return printCommands(con.out)
	}
	i := slices.IndexFunc(commands, func(c command) bool { return c.name == args[0] })
	if i < 0 {
		return fmt.Errorf(`unknown command %q; "heddle help" lists the commands`, args[0])
	}
	c := commands[i]
	usage := strings.TrimSpace("usage: heddle " + c.name + " " + c.synopsis)
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	run := c.define(flags)
	operands, err := parseAnywhere(flags, args[1:])
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprintf(con.out, "%s\n\n%s\n\n", usage, c.summary)
		flags.SetOutput(con.out)
		flags.PrintDefaults()
		return nil
	case err != nil:
		return fmt.Errorf(`%w; "heddle help %s" lists the flags`, err, c.name)
	case len(operands) > c.operands:
		return fmt.Errorf("unexpected argument %q; %s", operands[c.operands], usage)
	case len(operands) < c.operands:
		return fmt.Errorf("missing argument; %s", usage)
	}
	return run(ctx, con, operands)
}

func printCommands(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "usage: heddle COMMAND [flags]\n\n")
	for _, c := range commands {
		fmt.Fprintf(table, "  %s\t%s\n", c.name, c.summary)
	}
	fmt.Fprint(table, "\n\"heddle help COMMAND\" lists a command's flags.\n")
	return table.Flush()
}
