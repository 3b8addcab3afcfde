package auto

import (
	"regexp"
	"strconv"
)

// A unit says which of a backend's devices is meant. The zero value is the first.
type unit struct {
	index         int
	uuid          string
	share, shares int
}

// syntax matches BACKEND, BACKEND:INDEX and [BACKEND:]UUID, each with an optional /SHAREofSHARES.
var syntax = regexp.MustCompile(`(?i)^(?:([a-z]+)(?::(\d{1,4}))?|(?:cuda:)?((?:GPU|MIG)-[-0-9a-f]+))(?:/([1-9]\d{0,3})of([1-9]\d{0,3}))?$`)

func parse(name string) (backend string, which unit, ok bool) {
	parts := syntax.FindStringSubmatch(name)
	if parts == nil {
		return "", unit{}, false
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // a part that is left out is 0
		return n
	}
	backend, which = parts[1], unit{number(parts[2]), parts[3], number(parts[4]), number(parts[5])}
	if which.uuid != "" {
		backend = "cuda"
	}
	return backend, which, true
}
