// Package manual tests the README and the pages under docs: that their Go snippets
// compile, their links lead somewhere, and the README's commands work.
package manual
