//go:build !nogpu && (linux || windows) && (amd64 || arm64)

package auto

import (
	"errors"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/backend/hip"
)

var cudaKind, hipKind = kind{"cuda", cuda.Count, openCUDA}, kind{"hip", hip.Count, openHIP}

func openCUDA(which unit, o Options) (backend.Device, error) {
	return cuda.Open(&cuda.Options{
		Index: which.index, UUID: which.uuid, Share: which.share, Shares: which.shares, Managed: o.Managed, Logger: o.Logger,
	})
}

func openHIP(which unit, o Options) (backend.Device, error) {
	if which.shares != 0 {
		return nil, errors.New("only an NVIDIA card can be divided into shares")
	}
	return hip.Open(&hip.Options{Index: which.index, Managed: o.Managed, Logger: o.Logger})
}
