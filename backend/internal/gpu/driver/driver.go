// Package driver calls a GPU's driver through a table of its functions, which
// it finds at run time. Nothing is linked, so a program starts without one.
package driver

import (
	"fmt"
	"unsafe"

	"github.com/heddle/heddle/backend/internal/absent"
)

// A Driver is a loaded and initialized driver library. Each field's tag gives
// the function's symbol.
type Driver struct {
	Init        function `cuda:"cuInit"`
	GetVersion  function `cuda:"cuDriverGetVersion" hip:"hipRuntimeGetVersion"`
	ErrorString function `cuda:"cuGetErrorString" hip:"hipDrvGetErrorString"`

	DeviceCount     function `cuda:"cuDeviceGetCount" hip:"hipGetDeviceCount"`
	DeviceGet       function `cuda:"cuDeviceGet"`
	DeviceName      function `cuda:"cuDeviceGetName"`
	DeviceUUID      function `cuda:"cuDeviceGetUuid_v2"`
	DeviceAttribute function `cuda:"cuDeviceGetAttribute" hip:"hipDeviceGetAttribute"`
	ContextRetain   function `cuda:"cuDevicePrimaryCtxRetain"`
	ContextRelease  function `cuda:"cuDevicePrimaryCtxRelease_v2"`
	ContextState    function `cuda:"cuDevicePrimaryCtxGetState"`
	GetLimit        function `cuda:"cuCtxGetLimit"`
	SetLimit        function `cuda:"cuCtxSetLimit"`
	ContextSet      function `cuda:"cuCtxSetCurrent" hip:"hipSetDevice"`

	MemoryInfo function `cuda:"cuMemGetInfo_v2" hip:"hipMemGetInfo"`
	Alloc      function `cuda:"cuMemAlloc_v2" hip:"hipMalloc"`
	Free       function `cuda:"cuMemFree_v2" hip:"hipFree"`
	AllocHost  function `cuda:"cuMemHostAlloc" hip:"hipHostMalloc"`
	FreeHost   function `cuda:"cuMemFreeHost" hip:"hipHostFree"`
	Register   function `cuda:"cuMemHostRegister_v2"`
	Unregister function `cuda:"cuMemHostUnregister"`
	Upload     function `cuda:"cuMemcpyHtoDAsync_v2" hip:"hipMemcpyHtoDAsync"`
	Download   function `cuda:"cuMemcpyDtoHAsync_v2" hip:"hipMemcpyDtoHAsync"`
	Fill       function `cuda:"cuMemsetD8Async" hip:"hipMemsetD8Async"`

	ManagedAlloc    function `cuda:"cuMemAllocManaged" hip:"hipMallocManaged"`
	ManagedPrefetch function `cuda:"cuMemPrefetchAsync" hip:"hipMemPrefetchAsync"`
	ManagedAdvise   function `cuda:"cuMemAdvise" hip:"hipMemAdvise"`
	PeerPossible    function `cuda:"cuDeviceCanAccessPeer" hip:"hipDeviceCanAccessPeer"`
	PeerEnable      function `cuda:"cuCtxEnablePeerAccess" hip:"hipDeviceEnablePeerAccess"`

	StreamCreate  function `cuda:"cuStreamCreate" hip:"hipStreamCreateWithFlags"`
	StreamDestroy function `cuda:"cuStreamDestroy_v2" hip:"hipStreamDestroy"`
	StreamWait    function `cuda:"cuStreamSynchronize" hip:"hipStreamSynchronize"`
	StreamAwait   function `cuda:"cuStreamWaitEvent"`
	EventCreate   function `cuda:"cuEventCreate" hip:"hipEventCreateWithFlags"`
	EventDestroy  function `cuda:"cuEventDestroy_v2" hip:"hipEventDestroy"`
	EventRecord   function `cuda:"cuEventRecord" hip:"hipEventRecord"`
	EventQuery    function `cuda:"cuEventQuery" hip:"hipEventQuery"`
	EventWait     function `cuda:"cuEventSynchronize" hip:"hipEventSynchronize"`

	ModuleLoad         function `cuda:"cuModuleLoadData" hip:"hipModuleLoadData"`
	ModuleUnload       function `cuda:"cuModuleUnload" hip:"hipModuleUnload"`
	KernelGet          function `cuda:"cuModuleGetFunction" hip:"hipModuleGetFunction"`
	KernelAttribute    function `cuda:"cuFuncGetAttribute" hip:"hipFuncGetAttribute"`
	KernelSetAttribute function `cuda:"cuFuncSetAttribute"`
	Occupancy          function `cuda:"cuOccupancyMaxActiveBlocksPerMultiprocessor" hip:"hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"`
	Launch             function `cuda:"cuLaunchKernelEx" hip:"hipModuleLaunchKernel"`

	CaptureBegin     function `cuda:"cuStreamBeginCapture_v2" hip:"hipStreamBeginCapture"`
	CaptureEnd       function `cuda:"cuStreamEndCapture" hip:"hipStreamEndCapture"`
	CaptureDestroy   function `cuda:"cuGraphDestroy" hip:"hipGraphDestroy"`
	GraphInstantiate function `cuda:"cuGraphInstantiateWithFlags" hip:"hipGraphInstantiateWithFlags"`
	GraphUpload      function `cuda:"cuGraphUpload" hip:"hipGraphUpload"`
	GraphLaunch      function `cuda:"cuGraphLaunch" hip:"hipGraphLaunch"`
	GraphDestroy     function `cuda:"cuGraphExecDestroy" hip:"hipGraphExecDestroy"`

	Properties     function `hip:"hipGetDevicePropertiesR0600"`
	AllocWithFlags function `hip:"hipExtMallocWithFlags"`

	HIP     bool // it is AMD's, and the fields have their hip symbols
	Version Version
	Build   int // of HIP, which tells releases of one Version apart
	library uintptr
}

// A Version is a version of CUDA or HIP, as 1000 × major + 10 × minor.
type Version int

func (v Version) String() string { return fmt.Sprintf("%d.%d", v/1000, v%1000/10) }

// minVersion is the first whose drivers load code from the CUDA 12 compiler.
const minVersion Version = 12000

// Load loads and initializes a driver. The library stays loaded for good, since
// a driver starts threads that nothing can stop.
func Load(name string) (*Driver, error) {
	library, err := OpenLibrary(name)
	if absent.Is(err) {
		return nil, fmt.Errorf("no NVIDIA driver is installed: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the NVIDIA driver does not load: %w", err)
	}
	d := &Driver{library: library}
	missing := bind("cuda", d, library)
	// An old driver lacks functions too, but its age is the better explanation.
	if d.GetVersion.address != 0 {
		var version int32
		if d.GetVersion.call(uintptr(unsafe.Pointer(&version))) == stubLibrary {
			return nil, fmt.Errorf("the %s on the library path is the CUDA toolkit's stub, and not a driver", name)
		}
		if d.Version = Version(version); d.Version < minVersion {
			return nil, fmt.Errorf("the NVIDIA driver is too old: it supports CUDA %v, and %v (driver 525) is needed", d.Version, minVersion)
		}
	}
	if missing != nil {
		return nil, fmt.Errorf("%s is not a complete NVIDIA driver: %w", name, missing)
	}
	err = d.call(&d.Init, 0)
	if Is(err, NoDevice) {
		return nil, fmt.Errorf("no NVIDIA card is visible to this process: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("the NVIDIA driver does not start: %w", err)
	}
	return d, nil
}

//go:uintptrescapes
func (d *Driver) call(f *function, args ...uintptr) error {
	return d.check(f, f.call(args...))
}

func (d *Driver) check(f *function, code Code) error {
	if code == 0 {
		return nil
	}
	var text *byte
	d.ErrorString.call(uintptr(code), uintptr(unsafe.Pointer(&text)))
	return &Error{f.name, code, goString(text)}
}
