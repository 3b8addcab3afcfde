// Package api keeps the promise that programs go on working. Its test lists every
// public declaration, and every flag of the binary, and compares them with api.txt
// in the repository's root. A line of that file is never removed or changed.
//
// After adding to the API, record the addition:
//
//	go test -C tools ./api -update
package api
