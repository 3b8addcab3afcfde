// Package openai serves models over OpenAI's HTTP API, so that its clients work
// with no change but the base URL.
//
// The handler answers these requests:
//
//	POST /v1/chat/completions
//	POST /v1/responses
//	POST /v1/responses/input_tokens
//	POST /v1/completions
//	POST /v1/embeddings
//	POST /v1/rerank
//	POST /v1/audio/transcriptions
//	POST /v1/audio/translations
//	POST /tokenize
//	POST /detokenize
//	GET  /v1/models
//	GET  /v1/models/{id}
//
// Reranking, which OpenAI lacks, has the form that Cohere and Jina use, and tokenizing
// those of llama-server and vLLM. A field of any of these servers that would change the
// answer is honoured, or refused with status 400. Others, such as user, are ignored.
package openai
