//go:build !linux

package host

const hugePages = false

func adviseHuge([]byte)    {}
func discard([]byte) error { return nil }
