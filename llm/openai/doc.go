// Package openai serves models over OpenAI's HTTP API, so that its clients work
// with no change but the base URL.
//
// The handler answers these requests:
//
//	POST /v1/chat/completions
//	POST /v1/completions
//	POST /v1/embeddings
//	POST /v1/rerank
//	GET  /v1/models
//	GET  /v1/models/{id}
//
// Reranking, which OpenAI lacks, has the form that Cohere and Jina use. A request
// for something that cannot be done, such as audio, is refused with status 400.
// Fields that ask for nothing, such as user and store, are ignored.
package openai
