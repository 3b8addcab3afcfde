package metal

import "github.com/heddle/heddle/backend/metal/internal/device"

var (
	open           = device.OpenChecked
	errUnavailable error
)
