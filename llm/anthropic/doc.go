// Package anthropic serves models over Anthropic's Messages API, so that its clients
// work with no change but the base URL.
//
// The handler answers these requests:
//
//	POST /v1/messages
//	POST /v1/messages/count_tokens
//	GET  /v1/models
//	GET  /v1/models/{id}
//
// What cannot be done, such as an image or a tool that Anthropic runs, is refused
// with status 400. Fields that change no answer, such as cache_control, are ignored.
package anthropic
