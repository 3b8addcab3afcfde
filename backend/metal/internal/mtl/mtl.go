//go:build (darwin || linux) && (amd64 || arm64)

// Package mtl is the part of Metal's API that the backend uses. As in Cocoa, the
// caller releases what a function whose name starts with New returns.
package mtl

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/heddle/heddle/backend/metal/internal/objc"
)

// Metal's constants, under the names that metal-cpp gives them.
const (
	ResourceStorageModeShared    = 0
	ResourceStorageModePrivate   = 32
	GPUFamilyApple7              = 1007
	CommandBufferStatusCompleted = 4
	PurgeableStateEmpty          = 4
	LanguageVersion2_4           = 2<<16 + 4
)

var (
	name           = objc.Declare("name")
	supportsFamily = objc.Declare("supportsFamily:")
	maxLength      = objc.Declare("maxBufferLength")
	workingSet     = objc.Declare("recommendedMaxWorkingSetSize")
	allocatedSize  = objc.Declare("currentAllocatedSize")
	newQueue       = objc.Declare("newCommandQueue")
	newBuffer      = objc.Declare("newBufferWithLength:options:")
	newLibrary     = objc.Declare("newLibraryWithSource:options:error:")
	newPipeline    = objc.Declare("newComputePipelineStateWithFunction:error:")

	setFastMath        = objc.Declare("setFastMathEnabled:")
	setLanguageVersion = objc.Declare("setLanguageVersion:")
	newFunction        = objc.Declare("newFunctionWithName:")
	maxThreads         = objc.Declare("maxTotalThreadsPerThreadgroup")
	executionWidth     = objc.Declare("threadExecutionWidth")
	contents           = objc.Declare("contents")
	setPurgeable       = objc.Declare("setPurgeableState:")

	commandBuffer  = objc.Declare("commandBuffer")
	computeEncoder = objc.Declare("computeCommandEncoder")
	blitEncoder    = objc.Declare("blitCommandEncoder")
	commit         = objc.Declare("commit")
	wait           = objc.Declare("waitUntilCompleted")
	status         = objc.Declare("status")
	failure        = objc.Declare("error")
	startTime      = objc.Declare("GPUStartTime")
	endTime        = objc.Declare("GPUEndTime")

	setPipeline = objc.Declare("setComputePipelineState:")
	setBytes    = objc.Declare("setBytes:length:atIndex:")
	setBuffer   = objc.Declare("setBuffer:offset:atIndex:")
	dispatch    = objc.Declare("dispatchThreadgroups:threadsPerThreadgroup:")
	copyBuffer  = objc.Declare("copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:")
	endEncoding = objc.Declare("endEncoding")
)

// Libraries are the ones to load, the last of which has Metal and links the
// Objective-C runtime. Without Core Graphics, a program that has no window is given
// no default device. Tests put their mock here before the first device is opened.
var Libraries = []string{
	"/System/Library/Frameworks/CoreGraphics.framework/CoreGraphics",
	"/System/Library/Frameworks/Metal.framework/Metal",
}

// load returns the address of MTLCreateSystemDefaultDevice.
var load = sync.OnceValues(func() (_ uintptr, err error) {
	// Without this, macOS ends a command buffer that delays the display, with "Impacting
	// Interactivity". The driver reads C's environment, where the user's own value stands.
	var setenv func(name, value string, overwrite int32) int32
	purego.RegisterLibFunc(&setenv, purego.RTLD_DEFAULT, "setenv")
	setenv("AGX_RELAX_CDM_CTXSTORE_TIMEOUT", "1", 0)

	var library uintptr
	for _, path := range Libraries {
		if library, err = purego.Dlopen(path, purego.RTLD_NOW); err != nil {
			return 0, fmt.Errorf("cannot load Metal: %w", err)
		}
	}
	if err := objc.Load(library); err != nil {
		return 0, err
	}
	return purego.Dlsym(library, "MTLCreateSystemDefaultDevice")
})

// A GPU is an MTLDevice with a command queue.
type GPU struct {
	device, queue objc.ID

	Name                  string
	MaxBuffer, WorkingSet int64 // bytes
	Resident              Residency
}

// NewGPU returns the system's GPU, if it is Apple silicon.
func NewGPU() (*GPU, error) {
	create, err := load()
	if err != nil {
		return nil, err
	}
	p := objc.Push()
	defer p.Pop()
	d := objc.ID(p.Call(create))
	if d == 0 {
		return nil, errors.New("there is no Metal device")
	}
	g := &GPU{device: d, Name: p.Text(objc.ID(p.Send(d, name))), MaxBuffer: int64(p.Send(d, maxLength)), WorkingSet: int64(p.Send(d, workingSet))}
	// A BOOL fills only the low byte of its register.
	if byte(p.Send(d, supportsFamily, GPUFamilyApple7)) == 0 {
		err = fmt.Errorf("%s is not an Apple GPU of the M1's generation or later", g.Name)
	} else if g.queue = objc.ID(p.Send(d, newQueue)); g.queue == 0 {
		err = fmt.Errorf("%s gave no command queue", g.Name)
	}
	if err != nil {
		g.Release(p)
		return nil, err
	}
	g.Resident.open(p, d)
	return g, nil
}

// Release gives up the device and its queue.
func (g *GPU) Release(p *objc.Pool) {
	g.Resident.close(p)
	p.Release(g.queue)
	p.Release(g.device)
}

// Allocated returns the bytes of all this process's resources on the device.
func (g *GPU) Allocated(p *objc.Pool) int64 { return int64(p.Send(g.device, allocatedSize)) }

// NewBuffer returns a buffer of zeros, or nil, with its memory if it is shared.
func (g *GPU) NewBuffer(p *objc.Pool, size int64, shared bool) (objc.ID, []byte) {
	if !shared {
		return objc.ID(p.Send(g.device, newBuffer, uintptr(size), ResourceStorageModePrivate)), nil
	}
	b := objc.ID(p.Send(g.device, newBuffer, uintptr(size), ResourceStorageModeShared))
	if b == 0 {
		return 0, nil
	}
	return b, unsafe.Slice(objc.Pointer(p.Send(b, contents)), size)
}

// Purge lets the system take a buffer's pages. Its addresses stay valid.
func Purge(p *objc.Pool, buffer objc.ID) { p.Send(buffer, setPurgeable, PurgeableStateEmpty) }

// NewLibrary compiles source without fast math, which would lose NaN and the infinities.
func (g *GPU) NewLibrary(p *objc.Pool, source string) (objc.ID, error) {
	options := p.New("MTLCompileOptions")
	defer p.Release(options)
	p.Send(options, setFastMath, 0)
	p.Send(options, setLanguageVersion, LanguageVersion2_4)
	return p.Try(g.device, newLibrary, uintptr(p.String(source)), uintptr(options))
}

// NewPipeline prepares a kernel, for threadgroups and SIMD-groups of the given sizes.
func (g *GPU) NewPipeline(p *objc.Pool, library objc.ID, kernel string, threads, lanes int) (objc.ID, error) {
	function := objc.ID(p.Send(library, newFunction, uintptr(p.String(kernel))))
	if function == 0 {
		return 0, errors.New("the library has no such kernel")
	}
	defer p.Release(function)
	pipeline, err := p.Try(g.device, newPipeline, uintptr(function))
	if err != nil {
		return 0, err
	}
	if most, width := int(p.Send(pipeline, maxThreads)), int(p.Send(pipeline, executionWidth)); most < threads || width != lanes {
		p.Release(pipeline)
		return 0, fmt.Errorf("it needs %d threads in SIMD-groups of %d, but may have %d in groups of %d", threads, lanes, most, width)
	}
	return pipeline, nil
}
