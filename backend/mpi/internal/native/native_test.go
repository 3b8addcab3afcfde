//go:build !nogpu && linux && (amd64 || arm64)

package native

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/heddle/heddle/backend/mpi/internal/link"
	"github.com/heddle/heddle/internal/testenv"
)

func TestConstantsAgreeWithMPICHsHeader(t *testing.T) {
	source := "#include <mpi.h>\n"
	for expression, value := range map[string]int{
		"MPI_COMM_WORLD ==": mpichWorld, "MPI_BYTE ==": mpichByte, "MPI_ERRORS_RETURN ==": mpichErrorsReturn,
		"MPI_INFO_NULL ==": mpichNoInfo, "MPI_COMM_TYPE_SHARED ==": mpichSharedMemory, "MPI_THREAD_SERIALIZED ==": serialized,
		"MPI_MAX_LIBRARY_VERSION_STRING <=": longestText, "MPI_MAX_ERROR_STRING <=": longestText,
		"sizeof(MPI_Status) <=": int(unsafe.Sizeof(results{}.status)),
	} {
		source += fmt.Sprintf("_Static_assert(%s %d, %[1]q);\n", expression, value)
	}
	compiler := exec.Command(testenv.Tool(t, "mpicc.mpich"), "-fsyntax-only", "-x", "c", "-")
	compiler.Stdin = strings.NewReader(source)
	if messages, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, messages)
	}
}

var joinAndLeave = sync.OnceValue(func() error {
	job, err := Join(time.Minute)
	if err != nil {
		return err
	}
	return job.Leave()
})

func TestASecondStartIsAnError(t *testing.T) {
	testenv.Tool(t, "mpirun.mpich")
	t.Setenv("HEDDLE_MPI_LIBRARY", "libmpich.so.12")
	t.Setenv("UCX_TLS", "self")
	if err := joinAndLeave(); err != nil {
		t.Fatal(err)
	}
	if _, err := Join(time.Minute); err == nil || !strings.Contains(err.Error(), "only once") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedConnectionCanBeDropped(t *testing.T) {
	lost := errors.New("a rank is lost")
	c := &connection{library: new(library), done: make(chan struct{})}
	c.Fail(lost)
	if err := c.Exchange(0, nil, []link.Message{{Data: make([]byte, 64)}}); err != lost {
		t.Errorf("got %v", err)
	}
	// A Pinner's finalizer would panic.
	for range 3 {
		runtime.GC()
		time.Sleep(10 * time.Millisecond)
	}
}
