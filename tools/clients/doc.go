// Package clients tests llm/openai with OpenAI's own Go and Python clients, against
// real models on loopback. It is in this module to keep the Go client out of heddle's.
//
// That client takes minutes to compile, so its test has a build tag:
//
//	go test -tags goclient -gcflags='github.com/openai/...=-N -l' ./clients
package clients
