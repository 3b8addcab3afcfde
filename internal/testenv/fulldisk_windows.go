package testenv

import "testing"

// WithFullDisk skips the test, since Windows has no limit on the size of a process's files.
func WithFullDisk(t testing.TB, _ uint64, _ func()) { t.Skip("the size of files cannot be limited") }
