// Package view reinterprets slices without copying. Every platform that heddle
// supports is little-endian, as its file formats are.
package view

import "unsafe"

// Bytes returns the memory of s, whose elements must hold no pointers.
func Bytes[E any](s []E) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), uintptr(len(s))*unsafe.Sizeof(s[0]))
}

// As returns the whole elements in b.
func As[E any](b []byte) []E {
	var e E
	n := uintptr(len(b)) / unsafe.Sizeof(e)
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*E)(unsafe.Pointer(unsafe.SliceData(b))), n)
}
