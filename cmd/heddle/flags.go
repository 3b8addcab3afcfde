package main

import (
	"errors"
	"flag"
	"slices"
	"strings"
)

// A list is the value of a flag that may be repeated.
type list []string

func (l *list) String() string { return strings.Join(*l, ", ") }

func (l *list) Set(s string) error {
	*l = append(*l, s)
	return nil
}

// parseAnywhere parses flags before, between and after the operands, up to "--".
func parseAnywhere(flags *flag.FlagSet, args []string) (operands []string, err error) {
	flags.VisitAll(func(f *flag.Flag) {
		placeholder, _ := flag.UnquoteUsage(f)
		f.Value = &strict{Value: f.Value, filled: slices.Contains([]string{"file", "key", "model", "schema"}, placeholder)}
	})
	defer flags.VisitAll(func(f *flag.Flag) { f.Value = f.Value.(*strict).Value }) // the help goes by its type
	for {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		rest := flags.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			return append(operands, rest...), nil
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
}

// A strict value refuses what the flag package would lose: an earlier value, or an
// empty one that looks like no flag at all, as an unset shell variable gives.
type strict struct {
	flag.Value
	filled bool // it must not be empty
	given  *string
}

func (s *strict) IsBoolFlag() bool {
	b, ok := s.Value.(interface{ IsBoolFlag() bool })
	return ok && b.IsBoolFlag()
}

func (s *strict) Set(value string) error {
	_, repeats := s.Value.(*list)
	switch {
	case s.given != nil && !repeats && (!s.IsBoolFlag() || value != *s.given):
		return errors.New("the flag is repeated, but takes one value")
	case s.filled && strings.TrimSpace(value) == "":
		return errors.New("it is empty")
	}
	s.given = &value
	return s.Value.Set(value)
}

func isSet(flags *flag.FlagSet, name string) (set bool) {
	flags.Visit(func(f *flag.Flag) { set = set || f.Name == name })
	return set
}
