//go:build (darwin || linux) && (amd64 || arm64)

// Package objc sends Objective-C messages through purego. It is the whole shim
// between Go and Metal: there is no .m file and no cgo.
package objc

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// An ID is an object, or 0 for nil.
type ID uintptr

// A Selector names a method.
type Selector struct {
	Name string
	id   uintptr
}

// Address returns the selector as the argument of a message.
func (s *Selector) Address() uintptr { return s.id }

// Selectors lists every selector that has been declared.
var Selectors []*Selector

// Declare returns a selector, which Load registers. Call it as a package is initialized.
func Declare(name string) *Selector {
	Selectors = append(Selectors, &Selector{Name: name})
	return Selectors[len(Selectors)-1]
}

var (
	alloc, initialize = Declare("alloc"), Declare("init")
	retain, release   = Declare("retain"), Declare("release")
	stringWithCString = Declare("stringWithCString:encoding:")
	utf8String        = Declare("UTF8String")
	description       = Declare("localizedDescription")
)

// UTF8StringEncoding is an NSStringEncoding.
const UTF8StringEncoding = 4

// The runtime's functions.
var dispatcher, registerName, getClass, pushPool, popPool uintptr

// Load finds the runtime in a library, or in one that it links. Call it once.
func Load(library uintptr) (err error) {
	for name, address := range map[string]*uintptr{
		dispatcherName: &dispatcher, "sel_registerName": &registerName, "objc_getClass": &getClass,
		"objc_autoreleasePoolPush": &pushPool, "objc_autoreleasePoolPop": &popPool,
	} {
		if *address, err = purego.Dlsym(library, name); err != nil {
			return fmt.Errorf("the Objective-C runtime lacks %s: %w", name, err)
		}
	}
	p := Push()
	defer p.Pop()
	for _, s := range Selectors {
		s.id = p.Call(registerName, p.cString(s.Name))
	}
	return nil
}

// A Pool is an autorelease pool, within which messages are sent. It holds its
// goroutine on one thread, since that is what a pool belongs to.
//
// Arguments that are passed by address live in the Pool, which is on the heap and
// does not move. So a message allocates nothing.
type Pool struct {
	token uintptr
	args  [12]uintptr
	sizes [2]Size
	fault ID
	text  []byte
}

// A Size is an MTLSize.
type Size [3]uintptr

var pools = sync.Pool{New: func() any { return new(Pool) }}

// Push opens a pool.
func Push() *Pool {
	runtime.LockOSThread()
	p := pools.Get().(*Pool)
	p.token = p.Call(pushPool)
	return p
}

// Pop releases the objects that were autoreleased since Push.
func (p *Pool) Pop() {
	p.Call(popPool, p.token)
	p.text = nil
	pools.Put(p)
	runtime.UnlockOSThread()
}

// Call calls a C function of integers and pointers.
func (p *Pool) Call(function uintptr, args ...uintptr) uintptr {
	return p.invoke(function, copy(p.args[:], args))
}

func (p *Pool) invoke(function uintptr, args int) uintptr {
	result, _, _ := purego.SyscallN(function, p.args[:args]...)
	return result
}

// Send sends a message whose arguments and result are integers or pointers.
func (p *Pool) Send(receiver ID, s *Selector, args ...uintptr) uintptr {
	method := p.method(receiver, s)
	p.args[0], p.args[1] = uintptr(receiver), s.id
	return p.invoke(method, 2+copy(p.args[2:], args))
}

// SendSizes sends a message whose arguments are two sizes, by value.
func (p *Pool) SendSizes(receiver ID, s *Selector, a, b Size) {
	if runtime.GOARCH == "amd64" {
		// A large struct goes on the stack, which begins after six registers.
		p.Send(receiver, s, 0, 0, 0, 0, a[0], a[1], a[2], b[0], b[1], b[2])
		return
	}
	// On arm64 it is replaced by the address of a copy.
	p.sizes = [2]Size{a, b}
	p.Send(receiver, s, uintptr(unsafe.Pointer(&p.sizes[0])), uintptr(unsafe.Pointer(&p.sizes[1])))
}

// Float sends a message that returns a double. Unlike the others, it allocates.
func (p *Pool) Float(receiver ID, s *Selector) float64 {
	var method func(ID, uintptr) float64
	purego.RegisterFunc(&method, p.method(receiver, s))
	return method(receiver, s.id)
}

// Try sends a message whose last argument is an NSError **, and that returns nil
// when it fails.
func (p *Pool) Try(receiver ID, s *Selector, args ...uintptr) (ID, error) {
	p.fault = 0
	if result := p.Send(receiver, s, append(args, uintptr(unsafe.Pointer(&p.fault)))...); result != 0 {
		return ID(result), nil
	}
	return 0, p.Error(p.fault)
}

// Error returns the message of an NSError, which may be nil.
func (p *Pool) Error(fault ID) error {
	if fault == 0 {
		return errors.New("no reason was given")
	}
	return errors.New(p.Text(ID(p.Send(fault, description))))
}

// New returns a new object of a class, which the caller releases.
func (p *Pool) New(class string) ID { return ID(p.Send(ID(p.Send(p.class(class), alloc)), initialize)) }

// Retain keeps an object beyond its pool.
func (p *Pool) Retain(object ID) ID { return ID(p.Send(object, retain)) }

// Release gives up an object, unless it is nil.
func (p *Pool) Release(object ID) {
	if object != 0 {
		p.Send(object, release)
	}
}

// String returns an autoreleased NSString.
func (p *Pool) String(text string) ID {
	class := p.class("NSString")
	return ID(p.Send(class, stringWithCString, p.cString(text), UTF8StringEncoding))
}

// Text returns the contents of an NSString.
func (p *Pool) Text(s ID) string { return unix.BytePtrToString(Pointer(p.Send(s, utf8String))) }

// Pointer converts the address of memory that is not Go's.
func Pointer(address uintptr) *byte { return *(**byte)(unsafe.Pointer(&address)) }

func (p *Pool) class(name string) ID { return ID(p.Call(getClass, p.cString(name))) }

// cString returns text that is valid until the next call.
func (p *Pool) cString(text string) uintptr {
	p.text = append([]byte(text), 0)
	return uintptr(unsafe.Pointer(&p.text[0]))
}
