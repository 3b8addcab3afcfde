package driver

import (
	"cmp"
	"reflect"
	"runtime"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/gpu/launch"
)

// A Module is compiled code on the card.
type Module struct {
	handle uintptr
	image  []byte // HIP keeps the address of the code, and makes no copy
}

// LoadModule loads a cubin, or compiles and loads PTX.
func (c *Context) LoadModule(image []byte) (*Module, error) {
	image = append(image, 0) // PTX is a C string
	m := new(Module)
	if c.driver.HIP {
		m.image = image
	}
	return m, c.call(&c.driver.ModuleLoad, uintptr(unsafe.Pointer(&m.handle)), uintptr(unsafe.Pointer(&image[0])))
}

// UnloadModule undoes LoadModule.
func (c *Context) UnloadModule(m *Module) {
	_ = c.call(&c.driver.ModuleUnload, m.handle)
	m.image = nil
}

// A Kernel is an entry point of a module.
type Kernel struct {
	Registers int // for each thread

	handle uintptr
}

// The values of CUfunction_attribute that are read or set.
const (
	kernelStaticShared  = 1
	kernelStack         = 3
	kernelRegisters     = 4
	kernelDynamicShared = 8
	kernelCarveout      = 9
)

// Kernel finds a kernel and lets it have all the shared memory that there is.
// Every kernel prefers the same split between that and the first-level cache,
// because a multiprocessor must drain before it changes the split, which would
// keep one kernel from starting beside another.
func (c *Context) Kernel(m *Module, name string) (Kernel, error) {
	d, symbol := c.driver, []byte(name+"\x00")
	var handle uintptr
	if err := c.call(&d.KernelGet, uintptr(unsafe.Pointer(&handle)), m.handle, uintptr(unsafe.Pointer(&symbol[0]))); err != nil {
		return Kernel{}, err
	}
	var static, stack, registers int32
	err := cmp.Or(
		c.call(&d.KernelAttribute, uintptr(unsafe.Pointer(&static)), kernelStaticShared, handle),
		c.call(&d.KernelAttribute, uintptr(unsafe.Pointer(&stack)), kernelStack, handle),
		c.call(&d.KernelAttribute, uintptr(unsafe.Pointer(&registers)), kernelRegisters, handle),
	)
	if err != nil {
		return Kernel{}, err
	}
	if d.HIP {
		return Kernel{int(registers), handle}, nil // it has no such settings
	}
	const allShared = 100 // percent
	return Kernel{int(registers), handle}, cmp.Or(
		c.call(&d.KernelSetAttribute, handle, kernelDynamicShared, uintptr(c.card.SharedBytes-int(static))),
		c.call(&d.KernelSetAttribute, handle, kernelCarveout, allShared),
		c.reserveStack(uintptr(stack)),
	)
}

// Occupancy returns the share of a multiprocessor's threads that a launch can fill.
func (c *Context) Occupancy(k Kernel, l *launch.Launch) (float64, error) {
	var blocks int32
	err := c.call(&c.driver.Occupancy, uintptr(unsafe.Pointer(&blocks)), k.handle, uintptr(l.Threads), uintptr(l.Shared))
	return float64(int(blocks)*l.Threads) / float64(c.card.ResidentThreads), err
}

// launchConfig is CUlaunchConfig.
type launchConfig struct {
	grid, block    [3]uint32
	sharedBytes    uint32
	stream         uintptr
	attributes     *launchAttribute
	attributeCount uint32
}

// launchAttribute is CUlaunchAttribute.
type launchAttribute struct {
	id, _ uint32
	value [16]uint32
}

// launchEarly is the CUlaunchAttributeID of a programmatic dependent launch.
const launchEarly = 6

// parameterBuffer is the list that passes a kernel's parameters as one buffer.
type parameterBuffer struct {
	bufferKey uintptr
	buffer    unsafe.Pointer
	sizeKey   uintptr
	size      *uintptr
	end       uintptr
}

// The keys of a parameterBuffer.
const extraBuffer, extraSize = 1, 2

// Launch runs a kernel. An early one may start before the previous kernel has
// ended: this is programmatic dependent launch.
func (s *Stream) Launch(k Kernel, l *launch.Launch, early bool) error {
	var attributes []launchAttribute
	if early {
		attributes = append(attributes, launchAttribute{id: launchEarly, value: [16]uint32{1}})
	}
	config := launchConfig{
		grid:           [3]uint32{uint32(l.Grid[0]), uint32(max(l.Grid[1], 1)), uint32(max(l.Grid[2], 1))},
		block:          [3]uint32{uint32(l.Threads), 1, 1},
		sharedBytes:    uint32(l.Shared),
		stream:         s.handle,
		attributes:     unsafe.SliceData(attributes),
		attributeCount: uint32(len(attributes)),
	}
	given := reflect.Indirect(reflect.ValueOf(l.Params))
	params := reflect.New(given.Type())
	params.Elem().Set(given)
	extra := parameterBuffer{bufferKey: extraBuffer, buffer: params.UnsafePointer(), sizeKey: extraSize, size: new(given.Type().Size())}

	var pinner runtime.Pinner
	defer pinner.Unpin()
	pinner.Pin(extra.buffer)
	pinner.Pin(extra.size)
	if s.driver.HIP {
		return s.launchHIP(k, &config, &extra)
	}
	pinner.Pin(config.attributes)
	return s.call(&s.driver.Launch, uintptr(unsafe.Pointer(&config)), k.handle, 0, uintptr(unsafe.Pointer(&extra)))
}
