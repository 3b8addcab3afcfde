// Package amd opens the GPU runtime on an AMD card: it chooses the target,
// compiles kernels for it on first use, and checks them.
package amd

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/internal/gpu"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/selfcheck"
)

// probes reach each kernel of a quantized decoder, and each way in which the port differs.
var probes = append([]selfcheck.Probe{{Kernel: "chain", Case: "Chain/types"}}, selfcheck.DecoderProbes("dot", "tiled")...)

var coreModules = []string{"amd/linear", "amd/experts", "amd/prefill", "amd/uncached", "amd/chunk"}

// Open opens the card of a config, and fills in what follows from the card.
// With portable set, the matrix cores are left unused.
func Open(config gpu.Config, portable bool, compile func(target Target, module string) ([]byte, error)) (backend.Device, error) {
	card := config.Card
	target, err := TargetOf(card, config.Driver.Version)
	if err == nil && config.Managed && !card.AMD.Managed {
		err = errors.New("this card or its kernel driver has no managed memory")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", config.Name, err)
	}

	xnack := "xnack-"
	if card.AMD.XNACK {
		xnack = "xnack+"
	}
	features := []string{target.Name, "hip-" + config.Driver.Version.String(), fmt.Sprint("wave", target.Wavefront), xnack}
	switch {
	case card.Unified:
		config.Coherence = backend.Unified
	case card.AMD.HostReaches:
		config.Coherence = backend.InDevice
	default:
		config.Coherence = backend.InHost
	}

	return selfcheck.Open(func(matrixCores bool, check func(*backend.Program) error) (backend.Device, error) {
		config, target := config, target
		config.Check = check
		if matrixCores {
			config.Features = slices.Concat(features, []string{strings.ToLower(string(target.Cores))})
		} else {
			config.Features, target = features, target.withoutCores()
		}
		config.Image = func(module string) ([]byte, error) {
			if !slices.Contains(coreModules, kernels.SourceOf(module)) {
				return compile(target.withoutCores(), module) // so that both twins share it
			}
			return compile(target, module)
		}
		return gpu.Open(config)
	}, target.Cores != NoCores && !portable, probes, config.Logger)
}

func (t Target) withoutCores() Target {
	t.Cores = NoCores
	return t
}
