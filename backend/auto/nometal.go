//go:build nogpu

package auto

var metalKind = leftOut("metal", "this program was built with the nogpu tag, and so without Metal")
