package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/llm"
)

// placement holds the flags that say where a model runs.
type placement struct {
	device    string
	threads   int
	gpuLayers int // or -1
	split     llm.Split

	mpi        bool
	mpiTimeout time.Duration
}

func (p *placement) define(flags *flag.FlagSet) {
	flags.StringVar(&p.device, "device", "auto", "the `devices`, such as cpu or cuda:0,cuda:1; auto is the first GPU, and the CPU for what that cannot hold")
	flags.IntVar(&p.threads, "t", 0, "CPU `threads`; 0 is the cores that the process may use")
	p.gpuLayers = -1
	flags.Func("ngl", "put this `number` of layers, or all, on the GPUs and the rest on the CPU", func(s string) (err error) {
		if s == "all" {
			p.gpuLayers = math.MaxInt32
		} else if p.gpuLayers, err = strconv.Atoi(s); err != nil || p.gpuLayers < -1 {
			return errors.New("must be a number of layers, or all")
		}
		return nil
	})
	flags.BoolVar(&p.split.CPUExperts, "cpu-moe", false, "keep the experts of a mixture in host memory")
	flags.BoolVar(&p.split.NoStreaming, "no-streaming", false, "compute the CPU's part of a prompt there, instead of streaming its weights to the GPU")
	flags.Func("split-mode", "give each device some layers (`layer`, the default) or a part of every layer (tensor)", func(s string) error {
		if p.split.Tensor = s == "tensor"; !p.split.Tensor && s != "layer" {
			return errors.New("must be layer or tensor")
		}
		return nil
	})
	flags.Func("tensor-split", "the devices' `proportions`, such as 3,1, in either mode", func(s string) error {
		p.split.Shares = nil
		for field := range strings.SplitSeq(s, ",") {
			share, err := strconv.ParseFloat(strings.TrimSpace(field), 64)
			if err != nil {
				return errors.New("must be numbers with commas between")
			}
			p.split.Shares = append(p.split.Shares, share)
		}
		return nil
	})
	flags.IntVar(&p.split.Stages, "pipeline-stages", 0, "with --split-mode tensor, make a pipeline of this `number` of groups")
	flags.BoolVar(&p.mpi, "mpi", false, "spread the model over the ranks that mpirun or srun started, one device each")
	flags.DurationVar(&p.mpiTimeout, "mpi-timeout", time.Minute, "fail the job if a rank is silent for this `long`")
}

// open sets the devices and the split, and calls load until a device serves. The caller closes the devices.
func (p *placement) open(options *llm.Options, load func() error) ([]backend.Device, error) {
	names := "cpu"
	if p.gpuLayers != 0 {
		names, options.Split = p.device, p.split
		options.Split.GPULayers = max(p.gpuLayers, 0)
		options.Split.UseCPU = strings.EqualFold(p.device, "auto") || p.gpuLayers > 0 || p.split.CPUExperts
	}
	options.Threads = p.threads
	return auto.Load(names, &auto.Options{Threads: p.threads, Logger: options.Logger}, func(devices []backend.Device) error {
		options.Devices = devices
		return load()
	})
}

// describePlacement names the devices that have a part of the model.
func describePlacement(plan llm.Plan) string {
	var parts []string
	for _, m := range plan.Memory {
		if len(plan.Memory) > 1 {
			m.Description += fmt.Sprintf("; layers: %d", m.Layers)
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", m.Device, m.Description))
	}
	return strings.Join(parts, " and ")
}
