package driver

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// A BLAS is the vendor's matrix library, bound to a context.
type BLAS struct {
	Create       function `cuda:"cublasCreate_v2" hip:"hipblasCreate"`
	Destroy      function `cuda:"cublasDestroy_v2" hip:"hipblasDestroy"`
	SetStream    function `cuda:"cublasSetStream_v2" hip:"hipblasSetStream"`
	SetWorkspace function `cuda:"cublasSetWorkspace_v2"`
	Multiply     function `cuda:"cublasSgemmStridedBatched" hip:"hipblasSgemmStridedBatched"`

	handle    uintptr
	stream    *Stream
	workspace launch.Pointer
}

// workspaceBytes is what NVIDIA advises for Hopper. Without a workspace, a
// captured product would allocate memory each time that it ran.
const workspaceBytes = 32 << 20

// OpenBLAS loads a BLAS library whose work goes to s.
func (s *Stream) OpenBLAS(name string) (_ *BLAS, err error) {
	b := &BLAS{stream: s}
	if err := loadTable(s.driver.vendor(), b, name); err != nil {
		return nil, err
	}
	if err := b.call(&b.Create, uintptr(unsafe.Pointer(&b.handle))); err != nil {
		return nil, err
	}
	if s.driver.HIP {
		err = b.call(&b.SetStream, b.handle, s.handle) // the handle has a workspace of its own
	} else if b.workspace, err = s.Alloc(workspaceBytes); err == nil {
		// Setting the stream resets the workspace, so it comes first.
		err = cmp.Or(b.call(&b.SetStream, b.handle, s.handle), b.call(&b.SetWorkspace, b.handle, uintptr(b.workspace), workspaceBytes))
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// Close undoes OpenBLAS.
func (b *BLAS) Close() {
	b.Destroy.call(b.handle)
	if b.workspace != 0 {
		b.stream.Free(b.workspace)
	}
}

// Product queues a product. The library's matrices are column-major, and so it
// is asked for the transpose: C' = B' × A'.
func (b *BLAS) Product(p *launch.Product) error {
	plain, transposeB, rowB := 0, 0, p.N
	if p.TransposeB {
		transposeB, rowB = 1, p.K
	}
	if b.stream.driver.HIP {
		plain = hipBLASPlain
	}
	alpha, beta := float32(1), float32(0)
	return b.call(&b.Multiply, b.handle, uintptr(plain+transposeB), uintptr(plain), uintptr(p.N), uintptr(p.M), uintptr(p.K),
		uintptr(unsafe.Pointer(&alpha)),
		uintptr(p.B), uintptr(rowB), uintptr(p.StrideB),
		uintptr(p.A), uintptr(p.K), uintptr(p.StrideA),
		uintptr(unsafe.Pointer(&beta)),
		uintptr(p.C), uintptr(p.N), uintptr(p.M*p.N), uintptr(p.Batch))
}

//go:uintptrescapes
func (b *BLAS) call(f *function, args ...uintptr) error {
	if status := f.call(args...); status != 0 {
		return fmt.Errorf("%s: status %d", f.name, status)
	}
	return nil
}
