//go:build !darwin || !arm64

package metal

import (
	"log/slog"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/absent"
)

var errUnavailable = absent.Errorf("metal needs macOS on Apple silicon")

func open(*slog.Logger) (backend.Device, error) { return nil, errUnavailable }
