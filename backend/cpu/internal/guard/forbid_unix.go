//go:build unix

package guard

import "golang.org/x/sys/unix"

func forbid(page []byte) error { return unix.Mprotect(page, unix.PROT_NONE) }
