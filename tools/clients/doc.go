// Package clients tests llm/openai and llm/anthropic with OpenAI's and Anthropic's own
// Go and Python clients, against real models on loopback. It is in this module to keep
// the Go clients out of heddle's.
//
// Those take minutes to compile, so their tests have a build tag:
//
//	go test -tags goclient -gcflags='github.com/openai/...=-N -l' -gcflags='github.com/anthropics/...=-N -l' ./clients
package clients
