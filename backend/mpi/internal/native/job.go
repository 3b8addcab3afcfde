//go:build !nogpu && linux && (amd64 || arm64)

package native

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// joining keeps two calls from both finding that MPI has not been started.
var joining sync.Mutex

// Join initializes MPI, which a process can do once. Leaving may take as long as timeout.
func Join(timeout time.Duration) (Job, error) {
	l, err := load()
	if err != nil {
		return Job{}, err
	}
	joining.Lock()
	defer joining.Unlock()
	// The thread that initializes must finalize too.
	c, joined := &connection{library: l, done: make(chan struct{})}, make(chan error)
	leave, left := make(chan struct{}), make(chan error, 1)
	job := Job{Link: c, Library: l.description, Done: c.done, Leave: func() error {
		if err := c.close(); err != nil {
			return err // and MPI_Finalize would wait for ranks that are gone
		}
		close(leave)
		select {
		case err := <-left:
			return err
		case <-time.After(timeout):
			return fmt.Errorf("the ranks have not left MPI after %v", timeout)
		}
	}}
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := l.start(&job)
		if joined <- err; err == nil {
			<-leave
			left <- l.stop()
		}
	}()
	if err := <-joined; err != nil {
		return Job{}, err
	}
	if err := checkSize(job); err != nil {
		return Job{}, errors.Join(err, job.Leave())
	}
	return job, nil
}

func (l *library) start(job *Job) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	var initialized, provided, rank, size int32
	// MPI answers a second start by ending the process.
	if err := l.call(l.initialized, pin(&pins, &initialized)); err != nil || initialized != 0 {
		return cmp.Or(err, errors.New("MPI can be started only once in a process"))
	}
	if err := l.call(l.initThread, 0, 0, serialized, pin(&pins, &provided)); err != nil {
		return err
	}
	if provided < serialized {
		return fmt.Errorf("%s cannot be called from several threads", l.description)
	}
	if err := cmp.Or(
		l.call(l.setErrorHandler, l.world, l.errorsReturn),
		l.call(l.rank, l.world, pin(&pins, &rank)),
		l.call(l.size, l.world, pin(&pins, &size)),
	); err != nil {
		return err
	}
	job.Rank, job.Size = int(rank), int(size)
	return l.meetNeighbours(job)
}

// MPICH over UCX's TCP hangs in MPI_Finalize if one rank gets there while another
// is still making other calls. A barrier and a pause keep the two apart.
const settle = 250 * time.Millisecond

func (l *library) stop() error {
	if err := l.call(l.barrier, l.world); err != nil {
		return err
	}
	time.Sleep(settle)
	return l.call(l.finalize)
}

// meetNeighbours finds the ranks on this host, and which of them have the same CPUs.
func (l *library) meetNeighbours(job *Job) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	var host uintptr
	var rank, size int32
	if err := l.call(l.splitType, l.world, l.sharedMemory, 0, l.noInfo, pin(&pins, &host)); err != nil {
		return err
	}
	if err := cmp.Or(l.call(l.rank, host, pin(&pins, &rank)), l.call(l.size, host, pin(&pins, &size))); err != nil {
		return err
	}
	var own unix.CPUSet
	_ = unix.SchedGetaffinity(0, &own) // on failure every rank has the same, empty set
	all, bytes := make([]unix.CPUSet, size), unsafe.Sizeof(own)
	if err := l.call(l.allGather, pin(&pins, &own), bytes, l.byteType, pin(&pins, &all[0]), bytes, l.byteType, host); err != nil {
		return err
	}
	job.LocalRank = int(rank)
	for _, cpus := range all {
		if cpus == own {
			job.Sharers++
		}
	}
	return l.call(l.free, pin(&pins, &host))
}

// checkSize catches one implementation's launcher with another's library, which
// gives every process a world of its own.
func checkSize(job Job) error {
	launched := cmp.Or(os.Getenv("OMPI_COMM_WORLD_SIZE"), os.Getenv("PMI_SIZE"), os.Getenv("SLURM_STEP_NUM_TASKS"))
	if n, err := strconv.Atoi(launched); err == nil && n != job.Size {
		return fmt.Errorf("the launcher started %d ranks, but %s sees %d; set HEDDLE_MPI_LIBRARY to the launcher's own library", n, job.Library, job.Size)
	}
	return nil
}
