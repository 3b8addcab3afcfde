package serving

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// RequireLocalHost passes on only the requests whose Host is localhost, a loopback
// address or one of names, at any port. A server on loopback that has no key needs
// it: a page in a browser can point its own domain at loopback, and then read answers.
func RequireLocalHost(names []string, next http.Handler) http.Handler {
	allowed := []string{"localhost"}
	for _, name := range names {
		allowed = append(allowed, hostName(name))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := hostName(r.Host)
		address, _ := netip.ParseAddr(name)
		if !address.IsLoopback() && (name == "" || !slices.Contains(allowed, name)) {
			http.Error(w, fmt.Sprintf("the host %.200q is not one that this server allows", name), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func hostName(host string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), "."))
}

// AllowOrigins lets pages of the given origins, such as "https://example.com", call next
// from a browser, and "*" those of any. It refuses a POST from a page of any other
// site. It goes outside the check of a key, since a browser first asks without one.
func AllowOrigins(origins []string, next http.Handler) (http.Handler, error) {
	allowed := map[string]bool{}
	for _, origin := range origins {
		origin = strings.ToLower(strings.TrimSuffix(origin, "/"))
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*")) {
			return nil, fmt.Errorf("the origin %q is neither * nor a scheme and a host, such as https://example.com", origin)
		}
		allowed[origin] = true
	}
	protected := http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, header := r.Header.Get("Origin"), w.Header()
		if len(allowed) > 0 {
			header.Add("Vary", "Origin")
		}
		if origin == "" || !allowed[origin] && !allowed["*"] {
			protected.ServeHTTP(w, r)
			return
		}
		header.Set("Access-Control-Allow-Origin", origin)
		if r.Method != http.MethodOptions {
			header.Set("Access-Control-Expose-Headers", "Request-Id, Retry-After, X-Request-Id")
			next.ServeHTTP(w, r)
			return
		}
		header.Set("Access-Control-Allow-Methods", "GET, POST")
		header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
		header.Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
	}), nil
}
