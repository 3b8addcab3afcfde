// Package backend is the seam between graphs and the devices that run them.
//
// Most programs only open a [Device], with package cpu, cuda or auto, and hand it
// to package graph or llm. The rest of this package is for those who write a
// backend: implement [Device], [Buffer] and [Executable], and prove the result
// with package backendtest.
//
// A device receives a whole [Program], whose ops are data. Running one takes
// four steps: [Device.Plan] says how each weight, input, output and state is
// stored; [Device.Load] and [Device.Alloc] make those buffers; [Device.Compile]
// binds the program to them; and [Executable.Start] runs it, any number of times.
//
// The interfaces will never gain methods. Further abilities, such as
// [Profiler], are separate interfaces that a backend may implement too.
package backend
