package llm

import (
	"fmt"
	"slices"
	"strings"
)

// A CacheType is the form in which a model keeps the keys and values of past tokens.
// As text it is "f16" or "q8_0", so [flag.TextVar] can set one.
type CacheType uint8

// The types of cache.
const (
	CacheF16 CacheType = iota

	// CacheQ8_0 has 8-bit codes, with a scale for each 32. It takes 53% of the memory,
	// and long contexts decode faster for it. Sums are F32 with either type.
	CacheQ8_0
)

var cacheTypes = []string{CacheF16: "f16", CacheQ8_0: "q8_0"}

func (t CacheType) String() string {
	if t.check() != nil {
		return fmt.Sprintf("CacheType(%d)", uint8(t))
	}
	return cacheTypes[t]
}

func (t CacheType) check() error {
	if int(t) >= len(cacheTypes) {
		return fmt.Errorf("the cache type %d is neither CacheF16 nor CacheQ8_0", uint8(t))
	}
	return nil
}

// MarshalText returns the type's name.
func (t CacheType) MarshalText() ([]byte, error) { return []byte(t.String()), t.check() }

// UnmarshalText takes a type's name, in either case.
func (t *CacheType) UnmarshalText(text []byte) error {
	i := slices.Index(cacheTypes, strings.ToLower(string(text)))
	if i < 0 {
		return fmt.Errorf("a cache cannot be %q, only %s", text, strings.Join(cacheTypes, " or "))
	}
	*t = CacheType(i)
	return nil
}
