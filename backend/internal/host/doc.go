// Package host asks the operating system for memory outside the Go heap, and
// for the cores and memory that this process may use.
package host
