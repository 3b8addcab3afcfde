// Package native binds the system's MPI library without cgo. It knows two ABIs:
// MPICH's, whose handles are integers, and Open MPI's, whose handles are addresses.
package native

import "github.com/heddle/heddle/backend/mpi/internal/link"

// A Job is this process's place among the ranks.
type Job struct {
	link.Link
	Rank, Size int
	LocalRank  int    // among the ranks on this host
	Sharers    int    // the ranks, this one included, that have the same CPUs
	Library    string // its name and version

	// Done is closed when the link fails, and by Leave.
	Done <-chan struct{}

	// Leave finalizes MPI, once. After a failure it only returns the failure.
	Leave func() error
}
