//go:build amd64 || arm64

package objc

// GCC's runtime, on which the tests' mock of Metal runs, has no objc_msgSend.
const dispatcherName = "objc_msg_lookup"

// method returns the function that delivers a message.
func (p *Pool) method(receiver ID, s *Selector) uintptr {
	return p.Call(dispatcher, uintptr(receiver), s.id)
}
