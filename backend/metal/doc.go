// Package metal computes on the GPU of Apple silicon.
//
// It talks to the Objective-C runtime through purego, so there is no cgo and no
// Objective-C source, and a program that uses it cross-builds from any system.
// The kernels are compiled by Metal on the user's machine, and checked there
// against a reference before a device is returned.
//
// The backend has run only under emulation, never on a Mac. If you have one,
// please send the output of "heddle selftest" and "heddle bench".
package metal
