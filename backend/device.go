package backend

import (
	"context"
	"errors"

	"github.com/heddle/heddle/tensor"
)

// A Device is a processor with its memory. It owns its workers and its memory
// budget, which everything that runs on it shares.
//
// Its methods may be called concurrently, and it must be comparable with ==.
type Device interface {
	// Info describes the device as it is now.
	Info() Info

	// Supports reports whether the device can compute a node. It must refuse
	// an op that it does not know, since later versions add ops.
	Supports(n *Node) bool

	// Plan says what a program of supported nodes needs. It allocates no device
	// memory and reads no weight.
	Plan(p *Program) (Plan, error)

	// Alloc returns a buffer of zeros. A lack of memory is a [*MemoryError].
	Alloc(size int64, kind MemoryKind) (Buffer, error)

	// Load streams a weight into a buffer, in a layout that Plan has named.
	// The buffer then serves every program that asks for that source and layout.
	Load(ctx context.Context, src tensor.Source, layout Layout) (Buffer, error)

	// Compile binds a program to a buffer for each value of [Program.Bound], made
	// as Plan asked, and reserves all else that a run needs. An input or an output
	// may also be of any other kind that the device offers. The caller keeps the
	// buffers open until it has closed the executable.
	Compile(p *Program, buffers map[*Value]Buffer) (Executable, error)

	// Close releases the device. Whatever still uses it fails from then on with
	// [ErrClosed], and can itself be closed safely.
	Close() error
}

// ErrClosed is wrapped by the error from using something after its Close.
var ErrClosed = errors.New("already closed")

// Info describes a device.
type Info struct {
	Name        string   // as one would ask for it, such as "cpu" or "cuda:0"
	ID          string   // the hardware's own lasting name, such as a GPU's UUID, if it has one
	Description string   // the hardware
	Features    []string // what the backend makes use of, such as "avx2" or "sm_90a"
	Processors  int      // worker threads, or a GPU's multiprocessors
	Memory      int64    // bytes in all, within any limit on this process
	FreeMemory  int64    // bytes that could be allocated now

	// BFloat16 is set if the products that may round their operands (see [Precision]) round
	// them to BF16, which has 8 significant bits. Otherwise they keep at least F16's 11.
	BFloat16 bool

	// Pool names the memory that the device draws on. What one device of a pool
	// allocates, the others lose. It is [HostPool] for the CPU and for a GPU with no
	// memory of its own, and a card's ID for each share of that card. Empty means not shared.
	Pool string
	// PoolFree is what is free in the whole pool, if a limit of the device holds FreeMemory below that.
	PoolFree int64

	Kinds      []MemoryKind // those that Alloc offers besides Local
	Coherence  Coherence    // where its Coherent memory is
	PageFaults bool         // Managed pages move when they are touched, not only when prefetched

	// Host is set if the device computes with the host's processors. Compile then
	// takes, for an input or an output, any device's buffer whose Bytes is not nil.
	Host bool

	// Streams is set if the device is a [Streamer], and its hardware suits that.
	Streams bool

	// Remote is set if the device is in another process, such as an MPI rank. It
	// then shares no memory with this one, even if Host is set.
	Remote bool
}

// HostPool is the [Info.Pool] of the devices that use this host's main memory.
const HostPool = "host"

// A Borrower is a [Device] whose executables can share their scratch memory.
type Borrower interface {
	// CompileIn is like Compile, but takes the [Plan.Scratch] bytes from the start
	// of a [Local] buffer, which may hold anything when a run begins. Inputs and
	// outputs may be larger than Plan asked.
	CompileIn(p *Program, buffers map[*Value]Buffer, scratch Buffer) (Executable, error)
}

// A Plan is what a program needs of a device.
type Plan struct {
	Storage map[*Value]Storage // for each value of [Program.Bound]
	Scratch int64              // bytes that each executable reserves besides
}

// Storage says how a value is kept. Inputs, outputs and states are in row-major
// order, except for an opaque state, which only the device interprets.
type Storage struct {
	Bytes  int64
	Kind   MemoryKind // for [Device.Alloc]
	Layout Layout     // for [Device.Load]
}

// A Layout is a device's own name for an arrangement of a weight's bytes.
// The empty one is the source's.
type Layout string
