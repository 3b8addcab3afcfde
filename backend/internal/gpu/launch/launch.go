// Package launch is the frame between the GPU runtime and the code that turns
// ops into kernel launches.
//
// An op is lowered once for each size bucket. A bucket fixes an upper bound for
// each of the program's dimensions, and so the choice of kernel and its grid;
// the kernel reads the true sizes through a [Count] and skips the rest.
package launch

import (
	"math"

	"github.com/heddle/heddle/tensor"
)

// A Pointer is an address on the device.
type Pointer uint64

// Add returns the address that lies the given number of bytes further on.
func (p Pointer) Add(bytes int) Pointer { return p + Pointer(bytes) }

// A Count is a size that a kernel learns as it runs: Count in port.cuh.
type Count struct {
	Dimension Pointer // to an int32, or 0 when the size is fixed
	Factor    int64
}

// Fixed returns the Count that is always n.
func Fixed(n int) Count { return Count{Factor: int64(n)} }

// Times returns n times c.
func (c Count) Times(n int) Count { return Count{c.Dimension, c.Factor * int64(n)} }

// A Tensor is a value as one bucket sees it.
type Tensor struct {
	Data    Pointer // aligned to 16 bytes at least
	Type    tensor.Type
	Shape   tensor.Shape // the leading axis is the bucket's bound
	Leading Count        // the true size of the leading axis, or 1 for a scalar
}

// A Target describes the device, or the share of one, that kernels will run on.
type Target struct {
	Arch            int // GPU_ARCH of the code that is loaded, which may be older than the card
	Wave            int
	Wavefront       int // on an AMD card, the lanes of the hardware, which hold one wave or two; else 0
	Multiprocessors int
	SharedBytes     int // the most shared memory that one block may have

	HalfSums bool // the tensor cores are much faster when they sum in F16
	Overlap  bool // a kernel can start before the one before it has ended
}

// Fits reports whether the device takes a launch's grid. An AMD card counts the
// threads along x in 32 bits, and in a capture HIP drops the rest without an error.
func (t Target) Fits(l Launch) bool {
	if t.Wavefront != 0 && int64(l.Grid[0])*int64(l.Threads) > math.MaxUint32 {
		return false
	}
	return l.Grid[0] <= math.MaxInt32 && max(l.Grid[1], l.Grid[2]) <= math.MaxUint16
}

// A Grid counts blocks along x, y and z. An omitted y or z counts as 1, and a
// launch whose x is 0 is dropped.
type Grid [3]int

// A Launch is one run of a kernel.
type Launch struct {
	Module  string // the source's path in the kernel tree, without ".cu"
	Kernel  string
	Grid    Grid
	Threads int // in a block
	Shared  int // bytes behind dynamic_shared

	// Params is a struct of numbers, Pointers, Counts and arrays of them, laid
	// out as the kernel's own. Go and C++ pad such structs alike.
	Params any

	// For the profile: the least that a full bucket reads and writes, and its
	// arithmetic, where a multiply-add is two.
	Bytes, Operations int64

	// Product, if set, is the same work as a call of the vendor's BLAS, which
	// takes the launch's place when it is installed and proves faster.
	Product *Product
}

// A Product is C = A × B for each of Batch sets of dense, row-major F32
// matrices, where C is M by N and the inner size is K.
type Product struct {
	A, B, C          Pointer
	M, N, K, Batch   int
	TransposeB       bool // B is stored N by K
	StrideA, StrideB int  // elements from one matrix to the next; 0 shares one
}

// Tiled is a row-major matrix of F16 that is copied in tiles of 64 columns, as the lines of lines.cuh.
// What lies outside it reads as zeros. Columns is a multiple of 8.
type Tiled struct {
	Data                    Pointer
	Rows, Columns, TileRows int
}

// Blocks returns the number of blocks that cover n items at perBlock each.
func Blocks(n, perBlock int) int { return (n + perBlock - 1) / perBlock }

// RoundUp returns the least multiple that is at least n.
func RoundUp(n, multiple int) int { return Blocks(n, multiple) * multiple }

// Flag returns a bool as a kernel's parameters hold it.
func Flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}
