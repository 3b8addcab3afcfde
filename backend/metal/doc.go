// Package metal computes on the GPU of Apple silicon.
//
// It talks to the Objective-C runtime through purego, so there is no cgo and no
// Objective-C source, and a program that uses it cross-builds from any system.
// The kernels are compiled by Metal on the user's machine, and checked there
// against a reference: the main ones by Open, and those of a weight type, of
// experts or of recurrent layers with the first program that has them.
//
// The backend has run only under emulation, never on a Mac. If you have one,
// please send the output of "heddle selftest" and "heddle bench".
package metal
