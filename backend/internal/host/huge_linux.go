package host

import "golang.org/x/sys/unix"

const hugePages = true

// adviseHuge asks for huge pages. Where they are disabled, small ones will do.
func adviseHuge(b []byte) { _ = unix.Madvise(b, unix.MADV_HUGEPAGE) }

// discard frees whole pages of a mapping that stays.
func discard(pages []byte) error { return unix.Madvise(pages, unix.MADV_DONTNEED) }
