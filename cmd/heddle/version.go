package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
)

var versionCommand = command{
	name:    "version",
	summary: "Print the version",
	define: func(*flag.FlagSet) action {
		return func(_ context.Context, con console, _ []string) error {
			// The go command stamps a tag, or else the commit and its time.
			info, _ := debug.ReadBuildInfo()
			version := cmp.Or(cmp.Or(info, new(debug.BuildInfo)).Main.Version, "(devel)")
			_, err := fmt.Fprintf(con.out, "heddle %s, %s, %s/%s\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		}
	},
}
