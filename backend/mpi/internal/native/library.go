//go:build !nogpu && linux && (amd64 || arm64)

package native

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
)

var (
	openMPINames = []string{"libmpi.so.40"}
	mpichNames   = []string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}
	mpichABI     = regexp.MustCompile(`MPICH|MVAPICH|Intel\(R\) MPI`)
)

// The constants of MPICH's ABI.
const (
	mpichWorld        = 0x44000000
	mpichByte         = 0x4c00010d
	mpichErrorsReturn = 0x54000001
	mpichNoInfo       = 0x1c000000
	mpichSharedMemory = 1
)

// These serve both ABIs.
const (
	serialized  = 2    // a level of threading: any thread, one at a time
	longestText = 8192 // of a version or an error
)

// A library holds the addresses of functions, and the constants that differ between ABIs.
type library struct {
	description string

	initialized, initThread, finalize, setErrorHandler, errorString, rank, size, splitType, free, allGather, barrier uintptr
	send, receive, probe, test, count                                                                                uintptr

	world, byteType, errorsReturn, noInfo, sharedMemory uintptr
}

// load opens the library that HEDDLE_MPI_LIBRARY names, or else the one that suits the launcher.
func load() (*library, error) {
	// These libraries would otherwise replace the signal handlers that Go depends on.
	for name, value := range map[string]string{
		"UCX_ERROR_SIGNALS": "", "UCX_DEBUG_SIGNO": "0", "HFI_NO_BACKTRACE": "1", "IPATH_NO_BACKTRACE": "1",
	} {
		if _, set := os.LookupEnv(name); !set {
			os.Setenv(name, value)
		}
	}
	names := slices.Concat(openMPINames, mpichNames)
	if name := os.Getenv("HEDDLE_MPI_LIBRARY"); name != "" {
		names = []string{name}
	} else if os.Getenv("PMI_SIZE") != "" && os.Getenv("OMPI_COMM_WORLD_SIZE") == "" {
		names = slices.Concat(mpichNames, openMPINames)
	}
	var reasons []string
	for _, name := range names {
		// Open MPI's plug-ins look for its symbols in the global scope.
		handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
		if err == nil {
			return bind(handle, name)
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("no MPI library loads; install MPICH or Open MPI, or set HEDDLE_MPI_LIBRARY (%s)", strings.Join(reasons, "; "))
}

func bind(handle uintptr, name string) (*library, error) {
	var missing error
	symbol := func(symbol string) uintptr {
		address, err := purego.Dlsym(handle, symbol)
		if err != nil && missing == nil {
			missing = fmt.Errorf("%s is not an MPI 3 library: it lacks %s", name, symbol)
		}
		return address
	}
	version := symbol("MPI_Get_library_version")
	l := &library{
		initialized: symbol("MPI_Initialized"), initThread: symbol("MPI_Init_thread"), finalize: symbol("MPI_Finalize"),
		setErrorHandler: symbol("MPI_Comm_set_errhandler"), errorString: symbol("MPI_Error_string"),
		rank: symbol("MPI_Comm_rank"), size: symbol("MPI_Comm_size"),
		splitType: symbol("MPI_Comm_split_type"), free: symbol("MPI_Comm_free"), allGather: symbol("MPI_Allgather"),
		send: symbol("MPI_Isend"), receive: symbol("MPI_Irecv"), probe: symbol("MPI_Iprobe"),
		test: symbol("MPI_Test"), count: symbol("MPI_Get_count"), barrier: symbol("MPI_Barrier"),
	}
	if missing != nil {
		return nil, missing
	}
	about := text(version)
	firstLine, _, _ := strings.Cut(strings.ReplaceAll(about, ",", "\n"), "\n")
	l.description = strings.Join(strings.Fields(firstLine), " ")
	switch {
	case strings.Contains(about, "Open MPI"):
		l.world, l.byteType = symbol("ompi_mpi_comm_world"), symbol("ompi_mpi_byte")
		l.errorsReturn, l.noInfo, l.sharedMemory = symbol("ompi_mpi_errors_return"), symbol("ompi_mpi_info_null"), 0
	case mpichABI.MatchString(about):
		l.world, l.byteType = mpichWorld, mpichByte
		l.errorsReturn, l.noInfo, l.sharedMemory = mpichErrorsReturn, mpichNoInfo, mpichSharedMemory
	default:
		return nil, fmt.Errorf("%s is %q, which has neither MPICH's ABI nor Open MPI's", name, l.description)
	}
	return l, missing
}

// text calls a function whose last arguments receive a string and its length.
func text(function uintptr, args ...uintptr) string {
	var pins runtime.Pinner
	defer pins.Unpin()
	buffer, length := new([longestText]byte), new(int32)
	purego.SyscallN(function, append(args, pin(&pins, buffer), pin(&pins, length))...)
	s, _, _ := bytes.Cut(buffer[:], []byte{0})
	return string(s)
}

func pin[T any](pins *runtime.Pinner, p *T) uintptr {
	pins.Pin(p)
	return uintptr(unsafe.Pointer(p))
}

// call calls a function that returns an error code.
func (l *library) call(function uintptr, args ...uintptr) error {
	if code, _, _ := purego.SyscallN(function, args...); int32(code) != 0 {
		return errors.New("MPI: " + strings.Join(strings.Fields(text(l.errorString, code)), " "))
	}
	return nil
}
