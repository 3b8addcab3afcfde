//go:build !nogpu && (linux || windows) && (amd64 || arm64)

package auto

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
)

func countCUDA() (int, error) { return cuda.Count() }

func openCUDA(index int, o Options) (backend.Device, error) {
	return cuda.Open(&cuda.Options{Index: index, Logger: o.Logger})
}
