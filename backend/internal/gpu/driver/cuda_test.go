package driver

import (
	"cmp"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unsafe"

	"github.com/heddle/heddle/internal/testenv"
)

var (
	cudaHeaders = flag.String("cuda-headers", "", "a `folder` with another release's cuda.h, from 12.5 on")
	nvmlHeaders = flag.String("nvml-headers", "", "a `folder` with nvml.h, whose functions are then sought too")
)

func nvidiasHeaders(t *testing.T) string { return installed(t, "triton", "backends/nvidia/include") }

func TestCUDAAgreesWithNVIDIAsHeaders(t *testing.T) {
	var (
		config    launchConfig
		attribute launchAttribute
		part      resource
	)
	f := facts{
		"sizeof(CUlaunchConfig)": unsafe.Sizeof(config), "offsetof(CUlaunchConfig, blockDimX)": unsafe.Offsetof(config.block),
		"offsetof(CUlaunchConfig, sharedMemBytes)": unsafe.Offsetof(config.sharedBytes), "offsetof(CUlaunchConfig, hStream)": unsafe.Offsetof(config.stream),
		"offsetof(CUlaunchConfig, attrs)": unsafe.Offsetof(config.attributes), "offsetof(CUlaunchConfig, numAttrs)": unsafe.Offsetof(config.attributeCount),
		"sizeof(CUlaunchAttribute)": unsafe.Sizeof(attribute), "offsetof(CUlaunchAttribute, value)": unsafe.Offsetof(attribute.value),
		"sizeof(CUdevResource)": unsafe.Sizeof(part), "offsetof(CUdevResource, sm.smCount)": unsafe.Offsetof(part.multiprocessors),

		"CU_DEVICE_ATTRIBUTE_WARP_SIZE": attributeWave, "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": attributeMultiprocessors,
		"CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR": attributeResidentThreads, "CU_DEVICE_ATTRIBUTE_INTEGRATED": attributeIntegrated,
		"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": attributeMajor, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": attributeMinor,
		"CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": attributeSharedBytes, "CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS": attributePageFaults,
		"CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES": attributeHostPageTables,

		"sizeof(CUtensorMap)": tensorMapBytes, "CU_TENSOR_MAP_DATA_TYPE_FLOAT16": tensorMapHalves,
		"CU_TENSOR_MAP_SWIZZLE_128B": tensorMapSwizzle128, "CU_TENSOR_MAP_L2_PROMOTION_L2_128B": tensorMapFetch128,

		"CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": kernelStaticShared, "CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": kernelStack,
		"CU_FUNC_ATTRIBUTE_NUM_REGS": kernelRegisters, "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": kernelDynamicShared,
		"CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT": kernelCarveout, "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": launchEarly,
		"CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT": extraBuffer, "CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT": extraSize, "CU_LAUNCH_PARAM_END_AS_INT": 0,

		"CUDA_ERROR_OUT_OF_MEMORY": OutOfMemory, "CUDA_ERROR_STUB_LIBRARY": stubLibrary, "CUDA_ERROR_NO_DEVICE": NoDevice,
		"CUDA_ERROR_NOT_READY": notReady, "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED": peerEnabled,

		"CU_LIMIT_STACK_SIZE": stackLimit, "CU_MEMHOSTALLOC_PORTABLE": hostPortable, "CU_MEMHOSTALLOC_DEVICEMAP": hostMapped,
		"CU_STREAM_NON_BLOCKING": streamNonBlocking, "CU_STREAM_CAPTURE_MODE_RELAXED": captureRelaxed,
		"CU_EVENT_BLOCKING_SYNC": eventBlocking, "CU_EVENT_DISABLE_TIMING": eventUntimed, "CU_MEM_ATTACH_GLOBAL": anyStream, "CU_DEVICE_CPU": -1,
		"CU_MEM_ADVISE_SET_READ_MOSTLY": readMostly, "CU_MEM_ADVISE_UNSET_READ_MOSTLY": notReadMostly,
		"CU_MEM_ADVISE_SET_PREFERRED_LOCATION": prefer, "CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION": preferNone,
		"CU_DEV_RESOURCE_TYPE_SM": resourceMultiprocessors, "CU_GREEN_CTX_DEFAULT_STREAM": greenDefaultStream,
		"CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING": ignoreClusters,
	}
	for _, symbol := range append(f.declared("cuda", Driver{}), f.declared("cuda", partitioning{})...) {
		// A macro would mean that the symbol is an older form. Drivers keep those,
		// and the newer forms of these two are not in every driver for CUDA 12.
		if symbol != "cuMemAdvise" && symbol != "cuMemPrefetchAsync" {
			f.spelt(symbol, symbol)
		}
	}
	f.check(t, "#include <cuda.h>", "-I", cmp.Or(*cudaHeaders, nvidiasHeaders(t)))
}

func TestWhatNVIDIACallsFatalIsSticky(t *testing.T) {
	header, err := os.ReadFile(filepath.Join(cmp.Or(*cudaHeaders, nvidiasHeaders(t)), "cuda.h"))
	if err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(strings.ReplaceAll(string(header), "*", "")), " ")
	fatal := regexp.MustCompile(`must be terminated and relaunched.*?(CUDA_ERROR_\w+) = (\d+)`).FindAllStringSubmatch(text, -1)
	if len(fatal) < 8 {
		t.Errorf("only %d results were found", len(fatal))
	}
	for _, m := range fatal {
		if code, _ := strconv.Atoi(m[2]); !Code(code).sticky() {
			t.Errorf("%s is not sticky", m[1])
		}
	}
}

func TestLibrariesAgreeWithNVIDIAsHeaders(t *testing.T) {
	f := facts{"ncclFloat32": ncclFloat, "ncclSum": ncclSum, "CUBLAS_OP_N": 0, "CUBLAS_OP_T": 1}
	f.declared("cuda", collectives{})
	f.declared("cuda", BLAS{})
	preamble := "#include <nccl.h>\n#include <cublas_v2.h>\n"
	if *nvmlHeaders != "" {
		preamble += "#include <nvml.h>"
		f.declared("cuda", NVML{})
		for name, layout := range map[string]any{"nvmlMemory_t": nvmlMemory{}, "nvmlUtilization_t": nvmlUtilization{}} {
			f.laidOut(name, reflect.TypeOf(layout))
		}
	}
	wheels := installed(t, "nvidia", "")
	f.check(t, preamble, "-I", filepath.Join(wheels, "nccl/include"), "-I", nvidiasHeaders(t), "-I", filepath.Join(wheels, "cu13/include"), "-I", cmp.Or(*nvmlHeaders, "."))
}

// The toolkit's stub is for linking, and has every function return the same error.
func TestTheToolkitsStubIsNamed(t *testing.T) {
	stub := filepath.Join(t.TempDir(), CUDALibrary)
	build := exec.Command(testenv.Tool(t, "g++"), "-shared", "-o", stub, "-x", "c", "-")
	build.Stdin = strings.NewReader("int cuDriverGetVersion(int* version) { return 34; }")
	if messages, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, messages)
	}
	if _, err := Load(stub); err == nil || !strings.Contains(err.Error(), "toolkit's stub") {
		t.Errorf("got %v", err)
	}
}
