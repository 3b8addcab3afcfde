package main

import (
	"context"
	"flag"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/backend/backendtest"
)

var selftestCommand = command{
	name:     "selftest",
	synopsis: "[--device D] [--quick] [--run PATTERN]",
	summary:  "Check every op and weight type on a device against the reference",
	define: func(flags *flag.FlagSet) action {
		name := flags.String("device", "auto", "the `device`: auto, cpu, cuda or cuda:N")
		quick := flags.Bool("quick", false, "leave out the large shapes")
		pattern := flags.String("run", "", "run only the cases whose names match this `regexp`")
		verbose := flags.Bool("v", false, "name the cases that pass, too")
		return func(ctx context.Context, con console, _ []string) error {
			match, err := regexp.Compile(*pattern)
			if err != nil {
				return fmt.Errorf("--run: %w", err)
			}
			device, err := auto.Open(*name, &auto.Options{Logger: logger(con)})
			if err != nil {
				return err
			}
			defer device.Close()
			return selftest(ctx, con, device, backendtest.Options{Match: match.MatchString, Quick: *quick}, *verbose)
		}
	},
}

func selftest(ctx context.Context, con console, device backend.Device, options backendtest.Options, verbose bool) error {
	info := device.Info()
	fmt.Fprintf(con.out, "%s: %s (%s)\n", info.Name, printable(info.Description), strings.Join(info.Features, " "))
	cases, failed, start := 0, 0, time.Now()
	options.Report = func(r backendtest.Result) {
		cases++
		switch {
		case r.Err != nil && ctx.Err() == nil:
			failed++
			fmt.Fprintf(con.out, "FAIL %s: %v\n", r.Name, r.Err)
		case r.Err == nil && verbose:
			fmt.Fprintf(con.out, "ok   %s\n", r.Name)
		}
	}
	err := backendtest.TestDevice(ctx, device, &options)
	if failed > 0 {
		return fmt.Errorf("%d of %d cases failed on %s", failed, cases, info.Name)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(con.out, "All %d cases passed in %.1f s.\n", cases, time.Since(start).Seconds())
	return err
}
