// Package auto finds and opens devices by name, for programs that let their user choose.
//
// It imports every backend, so a program that uses it is linked dynamically. The
// build tag nogpu leaves only the CPU, and gives a static binary.
package auto
