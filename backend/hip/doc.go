// Package hip runs programs on AMD cards under Linux, through ROCm 6 or 7.
//
// It needs ROCm's runtime and its compiler library, libamdhip64 and libhiprtc, and
// loads them when a device is first opened. Each kernel is compiled when it is
// first needed and kept in the user's cache folder. hipBLAS and RCCL are used if
// they are installed.
//
// This backend has been compiled and emulated, but never run on a card. So Open
// checks its main kernels against the reference, and fails rather than give a
// device that computes wrongly. Those of a weight type, of experts or of recurrent
// layers are checked with the first program that has them.
//
// A program that imports this package is linked dynamically, even without cgo.
package hip
