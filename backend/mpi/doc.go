// Package mpi spreads graphs and models over the ranks of an MPI job.
//
// Every rank runs the same program, calls [Init] and opens a device. Rank 0 then
// gets a device for each rank from [World.Devices], and uses them like any others,
// while the other ranks wait in [World.Serve]. The sums of a tensor split pass
// directly between the ranks, and each reads its weights from its own copy of the file.
//
// The package loads MPICH, a library with MPICH's ABI, or Open MPI when Init is
// called, on 64-bit Linux. HEDDLE_MPI_LIBRARY names one in place of the search.
// Ranks trust each other, as MPI's do: keep a job on a private network.
package mpi
