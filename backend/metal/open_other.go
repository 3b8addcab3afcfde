//go:build !darwin || !arm64

package metal

import (
	"errors"
	"log/slog"

	"github.com/heddle/heddle/backend"
)

var errUnavailable = errors.New("metal needs macOS on Apple silicon")

func open(*slog.Logger) (backend.Device, error) { return nil, errUnavailable }
