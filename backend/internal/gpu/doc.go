// Package gpu is the runtime that the GPU backends share. It turns a program
// into kernel launches, captures them as a graph for each size bucket, and
// replays one for each run.
//
// Packages matrix and ops choose the launches, package kernels holds what is
// launched, and package driver makes the calls. Every call is made on the one
// OS thread that a device owns.
package gpu
