package driver

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

// A HIPRTC is AMD's compiler, as a library.
type HIPRTC struct {
	ErrorString function `hip:"hiprtcGetErrorString"`
	Create      function `hip:"hiprtcCreateProgram"`
	Destroy     function `hip:"hiprtcDestroyProgram"`
	Build       function `hip:"hiprtcCompileProgram"`
	LogSize     function `hip:"hiprtcGetProgramLogSize"`
	Log         function `hip:"hiprtcGetProgramLog"`
	CodeSize    function `hip:"hiprtcGetCodeSize"`
	Code        function `hip:"hiprtcGetCode"`
}

// LoadHIPRTC loads the compiler, which needs no card.
func LoadHIPRTC(name string) (*HIPRTC, error) {
	r := new(HIPRTC)
	return r, loadTable("hip", r, name)
}

// Compile returns the code object for one of the files, which may include the others by name.
// An error holds the compiler's messages. A target that it does not know crashes the process.
func (r *HIPRTC) Compile(main string, files map[string][]byte, options []string) ([]byte, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	text := func(s string) *byte {
		first := &append([]byte(s), 0)[0]
		pinner.Pin(first)
		return first
	}
	var names, headers, flags []*byte
	for name, header := range files {
		names, headers = append(names, text(name)), append(headers, text(string(header)))
	}
	for _, option := range options {
		flags = append(flags, text(option))
	}

	var program uintptr
	err := r.call(&r.Create, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(text(fmt.Sprintf("#include %q\n", main)))),
		uintptr(unsafe.Pointer(text("module.cu"))), uintptr(len(names)), uintptr(unsafe.Pointer(&headers[0])), uintptr(unsafe.Pointer(&names[0])))
	if err != nil {
		return nil, err
	}
	defer func() { r.Destroy.call(uintptr(unsafe.Pointer(&program))) }()
	if err := r.call(&r.Build, program, uintptr(len(flags)), uintptr(unsafe.Pointer(unsafe.SliceData(flags)))); err != nil {
		messages, _ := r.read(program, &r.LogSize, &r.Log) // the failure stands without them
		return nil, fmt.Errorf("%w\n%s", err, strings.Trim(string(messages), "\x00\n"))
	}
	return r.read(program, &r.CodeSize, &r.Code)
}

func (r *HIPRTC) read(program uintptr, size, contents *function) ([]byte, error) {
	var n uintptr
	err := r.call(size, program, uintptr(unsafe.Pointer(&n)))
	data := make([]byte, n+1)
	return data[:n], cmp.Or(err, r.call(contents, program, uintptr(unsafe.Pointer(&data[0]))))
}

//go:uintptrescapes
func (r *HIPRTC) call(f *function, args ...uintptr) error {
	return f.check(&r.ErrorString, args...)
}
