package mpi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/native"
	"github.com/heddle/heddle/backend/mpi/internal/remote"
	"github.com/heddle/heddle/gguf"
)

// Options adjust a job. Nil options are the zero value.
type Options struct {
	// Timeout is how long a rank may be silent before the job fails. Ranks answer
	// while they compute, so it need not cover a run. The default is a minute.
	Timeout time.Duration
}

// A World is this process's part in a job.
type World struct {
	Rank, Size int
	LocalRank  int    // among the ranks on this host, for choosing a GPU
	CPUSharers int    // the ranks, this one included, that were given the same CPUs
	Library    string // MPI's name and version

	job     native.Job
	timeout time.Duration
	client  *remote.Client // on rank 0
	used    atomic.Bool    // by Devices or Serve
	close   func() error
}

// Init joins the job that mpirun or srun started; without either, the job has one
// rank. A process can call it once, and not after other code has started MPI.
// It sets the environment variables that keep MPI's libraries from replacing
// Go's signal handlers.
func Init(options *Options) (*World, error) {
	timeout := time.Minute
	if options != nil && options.Timeout > 0 {
		timeout = options.Timeout
	}
	job, err := native.Join(timeout)
	if err != nil {
		return nil, err
	}
	w := &World{
		Rank: job.Rank, Size: job.Size, LocalRank: job.LocalRank, CPUSharers: job.Sharers, Library: job.Library,
		job: job, timeout: timeout,
	}
	if job.Rank == 0 {
		w.client = remote.NewClient(job.Link, job.Size, w.timeout)
	}
	w.close = sync.OnceValue(w.leave)
	return w, nil
}

// Devices, on rank 0, waits for the other ranks to call Serve and returns a device
// for each rank. They last until the world is closed, and need no Close of their own.
//
// Every rank must give a copy of the same file, or nil. A rank reads the weights
// that come from the file itself, and is sent any others. Cancelling ctx before
// Devices returns fails the job.
func (w *World) Devices(ctx context.Context, local backend.Device, file *gguf.File) ([]backend.Device, error) {
	if err := w.claim("Devices", w.client != nil, local); err != nil {
		return nil, err
	}
	return w.client.Devices(ctx, local, file)
}

// Serve, on any other rank, lends a device to rank 0 until that closes its world.
// Cancelling ctx fails the job.
func (w *World) Serve(ctx context.Context, local backend.Device, file *gguf.File) error {
	if err := w.claim("Serve", w.client == nil, local); err != nil {
		return err
	}
	return remote.Serve(ctx, w.job.Link, local, file, w.timeout)
}

func (w *World) claim(method string, allowed bool, local backend.Device) error {
	switch {
	case !allowed:
		return fmt.Errorf("rank %d cannot call %s", w.job.Rank, method)
	case local == nil:
		return errors.New("the device is nil")
	case w.used.Swap(true):
		return fmt.Errorf("%s can be called once, before Close", method)
	}
	return nil
}

// Done returns a channel that is closed when the job has failed, as by the loss of
// a rank, or the world is closed. Close returns the failure.
func (w *World) Done() <-chan struct{} { return w.job.Done }

// Close ends the job, and waits for the other ranks to close too. A rank that
// closes without having served makes Devices fail. After an error, exit with a
// status other than 0, so that the launcher ends the ranks that remain.
func (w *World) Close() error { return w.close() }

func (w *World) leave() (err error) {
	if used := w.used.Swap(true); w.client != nil {
		err = w.client.Close()
	} else if !used {
		err = remote.Serve(context.Background(), w.job.Link, nil, nil, w.timeout)
	}
	return cmp.Or(err, w.job.Leave())
}
