package driver

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
)

var hipHeaders = flag.String("hip-headers", "", "a `folder` of AMD's headers, in place of those that come with Python's triton")

// TestHIPAgreesWithAMDsHeaders has the C++ compiler check each layout and number that goes to HIP.
func TestHIPAgreesWithAMDsHeaders(t *testing.T) {
	compiler, headers := testenv.Tool(t, "g++"), *hipHeaders
	if headers == "" {
		found, err := exec.Command(testenv.Python(t), "-c", "import importlib.util as u; print(u.find_spec('triton').origin)").Output()
		if err != nil {
			testenv.Missing(t, "Python lacks triton, which carries AMD's headers: %v", err)
		}
		headers = filepath.Join(filepath.Dir(string(found)), "backends", "amd", "include")
	}

	facts := map[string]any{
		"sizeof(hipDeviceProp_tR0600)": reflect.TypeFor[hipProperties]().Size(),

		"hipHostMallocCoherent": hipHostCoherent, "hipDeviceMallocFinegrained": hipFineGrained, "hipMemAdviseSetCoarseGrain": hipCoarseGrain,
		"hipDeviceAttributeWallClockRate": hipWallClockRate, "HIPBLAS_OP_N": hipBLASPlain, "HIPBLAS_OP_T": hipBLASPlain + 1,

		// CUDA's numbers, which the shared code passes to both.
		"hipErrorOutOfMemory": OutOfMemory, "hipErrorNoDevice": NoDevice, "hipErrorNotReady": notReady,
		"hipErrorIllegalAddress": 700, "hipErrorLaunchFailure": 719, "hipErrorPeerAccessAlreadyEnabled": 704,
		"HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": kernelStaticShared, "HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": kernelStack,
		"HIP_FUNC_ATTRIBUTE_NUM_REGS": kernelRegisters, "hipHostMallocPortable": 1, "hipHostMallocMapped": 2,
		"hipStreamNonBlocking": 1, "hipStreamCaptureModeRelaxed": 2, "hipEventBlockingSync": 1, "hipEventDisableTiming": 2,
		"hipMemAttachGlobal": 1, "hipCpuDeviceId": -1, "hipMemAdviseSetReadMostly": 1, "hipMemAdviseUnsetReadMostly": 2,
		"hipMemAdviseSetPreferredLocation": 3, "hipMemAdviseUnsetPreferredLocation": 4,
	}
	for field := range reflect.TypeFor[hipProperties]().Fields() {
		if field.Name != "_" {
			facts["offsetof(hipDeviceProp_tR0600, "+field.Name+")"] = field.Offset
			facts["sizeof(hipDeviceProp_tR0600::"+field.Name+")"] = field.Type.Size()
		}
	}
	source := `#include <cstddef>
#include <hip/hip_runtime_api.h>
#include <hipblas-common/hipblas-common.h>
#define SPELL(x) #x
#define EXPANDED(x) SPELL(x)
`
	for expression, value := range facts {
		source += fmt.Sprintf("static_assert(%s == %d);\n", expression, value)
	}
	// These are casts to a pointer, which an assertion can only read as text.
	for macro, value := range map[string]int{"BUFFER_POINTER": 1, "BUFFER_SIZE": 2, "END": hipEndOfExtras} {
		source += fmt.Sprintf("static_assert(!__builtin_strcmp(EXPANDED(HIP_LAUNCH_PARAM_%s), \"((void*)0x%02x)\"));\n", macro, value)
	}
	command := exec.Command(compiler, "-std=c++17", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-I", headers, "-x", "c++", "-")
	command.Stdin = strings.NewReader(source)
	if messages, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, messages)
	}
}
