package llm

import (
	"context"
	"crypto/sha256"

	"github.com/heddle/heddle/llm/internal/step"
)

type scopeKey struct{}

// WithCacheScope returns a context whose calls share the KV cache only with calls of the
// same scope. Give each user or tenant its own: [Usage.Reused], and the time to the first
// token, tell a caller whether its prompt has been sent before.
//
// Scopes nest: one that is set inside another differs from the same name anywhere else.
// All calls without a scope share one.
func WithCacheScope(ctx context.Context, scope string) context.Context {
	outer := cacheScope(ctx)
	return context.WithValue(ctx, scopeKey{}, sha256.Sum256(append(outer[:], scope...)))
}

func cacheScope(ctx context.Context) step.Digest {
	scope, _ := ctx.Value(scopeKey{}).(step.Digest)
	return scope
}
