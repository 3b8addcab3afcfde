// Package llmtest checks that devices and splits run whole language models rightly,
// as package backendtest does for single ops. It has a tiny model of every family,
// with seeded weights that may differ between releases.
package llmtest
