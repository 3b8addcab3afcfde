package objc

const dispatcherName = "objc_msgSend"

// method returns the function that delivers a message.
func (p *Pool) method(ID, *Selector) uintptr { return dispatcher }
