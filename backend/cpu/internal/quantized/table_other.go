//go:build !amd64 && !arm64

package quantized

import (
	"github.com/heddle/heddle/backend/cpu/internal/isa"
	"github.com/heddle/heddle/tensor"
)

var generated map[isa.Level]map[tensor.Type]assembly
