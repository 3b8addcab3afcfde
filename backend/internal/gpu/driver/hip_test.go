package driver

import (
	"flag"
	"fmt"
	"reflect"
	"testing"
)

var hipHeaders = flag.String("hip-headers", "", "a `folder` of AMD's headers, in place of those that come with Python's triton")

func TestHIPAgreesWithAMDsHeaders(t *testing.T) {
	headers := *hipHeaders
	if headers == "" {
		headers = installed(t, "triton", "backends/amd/include")
	}
	f := facts{
		"hipHostMallocCoherent": hipHostCoherent, "hipDeviceMallocFinegrained": hipFineGrained, "hipMemAdviseSetCoarseGrain": hipCoarseGrain,
		"hipDeviceAttributeWallClockRate": hipWallClockRate, "HIPBLAS_OP_N": hipBLASPlain, "HIPBLAS_OP_T": hipBLASPlain + 1,

		// CUDA's numbers, which the shared code passes to both.
		"hipErrorOutOfMemory": OutOfMemory, "hipErrorNoDevice": NoDevice, "hipErrorNotReady": notReady,
		"hipErrorIllegalAddress": 700, "hipErrorLaunchFailure": 719, "hipErrorPeerAccessAlreadyEnabled": peerEnabled,
		"HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": kernelStaticShared, "HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": kernelStack,
		"HIP_FUNC_ATTRIBUTE_NUM_REGS": kernelRegisters, "hipHostMallocPortable": hostPortable, "hipHostMallocMapped": hostMapped,
		"hipStreamNonBlocking": streamNonBlocking, "hipStreamCaptureModeRelaxed": captureRelaxed,
		"hipEventBlockingSync": eventBlocking, "hipEventDisableTiming": eventUntimed,
		"hipMemAttachGlobal": anyStream, "hipCpuDeviceId": -1, "hipMemAdviseSetReadMostly": readMostly, "hipMemAdviseUnsetReadMostly": notReadMostly,
		"hipMemAdviseSetPreferredLocation": prefer, "hipMemAdviseUnsetPreferredLocation": preferNone,
	}
	f.laidOut("hipDeviceProp_tR0600", reflect.TypeFor[hipProperties]())
	// These are casts to a pointer, which an assertion can only read as text.
	for macro, value := range map[string]int{"BUFFER_POINTER": extraBuffer, "BUFFER_SIZE": extraSize, "END": hipEndOfExtras} {
		f.spelt("HIP_LAUNCH_PARAM_"+macro, fmt.Sprintf("((void*)0x%02x)", value))
	}
	f.check(t, "#include <hip/hip_runtime_api.h>\n#include <hipblas-common/hipblas-common.h>", "-D__HIP_PLATFORM_AMD__", "-I", headers)
}
