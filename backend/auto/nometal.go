//go:build nogpu

package auto

import (
	"errors"

	"github.com/heddle/heddle/backend"
)

var errNoMetal = errors.New("this program was built with the nogpu tag, and so without Metal")

func countMetal() (int, error) { return 0, errNoMetal }

func openMetal(unit, Options) (backend.Device, error) { return nil, errNoMetal }
