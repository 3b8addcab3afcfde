package service

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"

	"github.com/heddle/heddle/llm"
)

// RequireKey passes on only the requests that have key, as a bearer token or in the
// header X-Api-Key. The time that it takes says nothing about the key.
func RequireKey(key string, dialect Dialect, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(key))
	matches := func(given string) bool {
		got := sha256.Sum256([]byte(given))
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1 && given != ""
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if matches(token) && strings.EqualFold(scheme, "Bearer") || matches(r.Header.Get("X-Api-Key")) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		e := &Error{Status: http.StatusUnauthorized, Code: "invalid_api_key", Message: "the API key is missing or wrong"}
		(&response{writer: w, timeout: defaultWriteTimeout}).sendError(e.Status, dialect(e))
	})
}

// withScope returns the request's context with a cache scope that only the same
// credentials and salt give. Without it, a caller could find another's prompt token
// by token, from how much of each guess is reused.
//
// Which credential the server checks is not known here, so all of them count.
func withScope(r *http.Request, salt string, reuse bool) context.Context {
	if !reuse {
		salt = rand.Text()
	}
	var credentials []string
	for _, name := range []string{"Authorization", "Proxy-Authorization", "X-Api-Key", "Api-Key"} {
		credentials = append(credentials, r.Header.Values(name)...)
	}
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		credentials = append(credentials, string(r.TLS.PeerCertificates[0].Raw))
	}
	if credentials == nil { // beside a key, cookies are a load balancer's, and may change with each request
		credentials = r.Header.Values("Cookie")
	}
	if credentials == nil && salt == "" {
		return r.Context()
	}
	return llm.WithCacheScope(r.Context(), fmt.Sprintf("%q%s", credentials, salt))
}
