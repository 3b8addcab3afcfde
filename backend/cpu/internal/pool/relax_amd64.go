package pool

// relax leaves the core to its other hardware thread for a moment.
func relax()
