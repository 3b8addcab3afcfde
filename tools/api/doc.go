// Package api makes a change to the public API show in review. Its test lists every
// public declaration, and every flag of the binary, and compares them with api.txt
// in the repository's root. To record a change:
//
//	go test -C tools ./api -update
package api
