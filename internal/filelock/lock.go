// Package filelock tells a file that some process is working on from one that is abandoned.
package filelock

import "os"

// Try takes a file's lock, unless it is held through another open file. Closing the
// file releases the lock, as does the death of the process.
func Try(file *os.File) (locked bool, err error) { return try(file) }
