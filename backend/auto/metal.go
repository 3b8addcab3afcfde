//go:build !nogpu

package auto

import (
	"errors"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/metal"
)

var metalKind = kind{"metal", metal.Count, openMetal}

func openMetal(which unit, o Options) (backend.Device, error) {
	if which != (unit{}) {
		return nil, errors.New("there is one Apple GPU, named metal")
	}
	return metal.Open(&metal.Options{Logger: o.Logger})
}
