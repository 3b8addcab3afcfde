package driver

import (
	"fmt"
	"reflect"
	"unsafe"

	"github.com/ebitengine/purego"
)

// A function is a field of a table, whose tags give its symbol for each vendor.
type function struct {
	name    string
	address uintptr
}

// bind fills in the fields of a table that have a vendor's tag, and returns an
// error for the first that is missing.
func bind(vendor string, table any, library uintptr) (missing error) {
	for field, value := range reflect.ValueOf(table).Elem().Fields() {
		if name, ok := field.Tag.Lookup(vendor); ok {
			address, err := findSymbol(library, name)
			if err != nil && missing == nil {
				missing = fmt.Errorf("it lacks %s", name)
			}
			*value.Addr().Interface().(*function) = function{name, address}
		}
	}
	return missing
}

// loadTable fills in a table from a library of its own.
func loadTable(vendor string, table any, name string) error {
	library, err := OpenLibrary(name)
	if err != nil {
		return err
	}
	if err := bind(vendor, table, library); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// text calls a function that returns a C string.
func (f *function) text(args ...uintptr) string {
	result, _, _ := purego.SyscallN(f.address, args...)
	return goString(*(**byte)(unsafe.Pointer(&result)))
}

//go:uintptrescapes
func (f *function) call(args ...uintptr) Code {
	result, _, _ := purego.SyscallN(f.address, args...)
	return Code(result)
}

// check calls a function of a library that describes its results with errorString.
//
//go:uintptrescapes
func (f *function) check(errorString *function, args ...uintptr) error {
	if code := f.call(args...); code != 0 {
		return &Error{f.name, code, errorString.text(uintptr(code))}
	}
	return nil
}
