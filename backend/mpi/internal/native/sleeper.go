//go:build !nogpu && linux && (amd64 || arm64)

package native

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A sleeper sleeps for microseconds. time.Sleep would round up to a millisecond,
// and nanosleep would keep one of the scheduler's processors from the kernels.
type sleeper struct {
	fd          int
	file        *os.File // nil if the process is out of descriptors
	expirations [8]byte
}

func newSleeper() *sleeper {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return new(sleeper)
	}
	return &sleeper{fd: fd, file: os.NewFile(uintptr(fd), "timer")}
}

// sleep needs a positive duration.
func (a *sleeper) sleep(d time.Duration) {
	if a.file == nil || unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil) != nil {
		time.Sleep(d)
		return
	}
	_, _ = a.file.Read(a.expirations[:]) // a failure only shortens the sleep
}
