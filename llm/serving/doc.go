// Package serving has what the handlers of llm/openai and llm/anthropic share: their
// limits, a report of each request, metrics, and guards against pages in a browser.
package serving
