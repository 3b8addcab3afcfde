//go:build !nogpu && (linux || windows) && (amd64 || arm64)

package auto

import (
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
)

func countCUDA() (int, error) { return cuda.Count() }

func openCUDA(which unit, o Options) (backend.Device, error) {
	return cuda.Open(&cuda.Options{
		Index: which.index, UUID: which.uuid, Share: which.share, Shares: which.shares, Managed: o.Managed, Logger: o.Logger,
	})
}
