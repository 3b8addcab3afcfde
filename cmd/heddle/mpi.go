package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/auto"
	"github.com/heddle/heddle/backend/mpi"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm"
)

// withRanks is withFile for one rank of an MPI job. Only rank 0 calls load and use, with a device for each rank.
func (f *modelFlags) withRanks(ctx context.Context, con console, options llm.Options, load func(*gguf.File, *llm.Options) error, use func() error) (err error) {
	if f.gpuLayers >= 0 {
		return errors.New("-ngl cannot be used with --mpi; --tensor-split sets each rank's share")
	}
	if f.split.CPUExperts {
		return errors.New("--cpu-moe cannot be used with --mpi, where each rank has one device")
	}
	world, err := mpi.Init(&mpi.Options{Timeout: f.mpiTimeout})
	if err != nil {
		return err
	}
	defer func() {
		if err = cmp.Or(err, world.Close()); err != nil && world.Rank > 0 {
			err = fmt.Errorf("rank %d: %w", world.Rank, err)
		}
	}()
	device, err := f.openForRank(world, options)
	if err != nil {
		return err
	}
	defer device.Close()
	file, err := f.openModel(ctx, con, f.model)
	if err != nil {
		return err
	}
	defer file.Close()

	if world.Rank > 0 {
		// Launchers pass a signal to every rank, and rank 0 then ends the job in good order.
		return world.Serve(context.WithoutCancel(ctx), device, file)
	}
	options.Split = f.split
	if options.Devices, err = world.Devices(ctx, device, file); err != nil {
		return err
	}
	f.devices = []backend.Device{device}

	// A server or a chat would otherwise outlive a rank that it cannot work without.
	result := make(chan error, 1)
	go func() {
		err := load(file, &options)
		if err == nil {
			err = use()
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-world.Done():
		return nil // Close gives the cause
	}
}

// openForRank opens the rank's device. Ranks that have the same CPUs divide them.
func (p *placement) openForRank(world *mpi.World, options llm.Options) (backend.Device, error) {
	name := deviceForRank(p.device, world.LocalRank, auto.List)
	how := &auto.Options{Threads: p.threads, Logger: options.Logger}
	device, err := auto.Open(name, how)
	if err != nil || !device.Info().Host || p.threads > 0 || world.CPUSharers == 1 {
		return device, err
	}
	how.Threads = max(device.Info().Processors/world.CPUSharers, 1)
	device.Close()
	return auto.Open(name, how)
}

// deviceForRank deals out, to the ranks on a host, the devices of a list or of a backend.
func deviceForRank(flag string, localRank int, list func() []auto.Backend) string {
	if names := strings.Split(flag, ","); len(names) > 1 || strings.ContainsAny(flag, ":-") || strings.EqualFold(flag, "cpu") {
		return strings.TrimSpace(names[localRank%len(names)])
	}
	for _, b := range list() {
		if len(b.Devices) > 0 && (strings.EqualFold(flag, "auto") || strings.EqualFold(flag, b.Name)) {
			return b.Devices[localRank%len(b.Devices)].Name
		}
	}
	return flag // and opening it says what is wrong
}
