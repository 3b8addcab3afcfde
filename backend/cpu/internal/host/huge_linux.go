package host

import "golang.org/x/sys/unix"

// adviseHuge asks for huge pages. Where they are disabled, small ones will do.
func adviseHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }
