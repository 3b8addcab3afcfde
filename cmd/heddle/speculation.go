package main

import "flag"

// speculation holds the flags of speculative decoding.
type speculation struct {
	noSpeculation bool
}

func (s *speculation) defineSpeculation(flags *flag.FlagSet) {
	flags.BoolVar(&s.noSpeculation, "no-speculate", false, "make one token a step, and verify no drafts")
}
