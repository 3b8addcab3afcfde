package pool

import "golang.org/x/sys/unix"

// yieldThread offers the core to a thread that is waiting for one.
func yieldThread() { _, _ = unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
