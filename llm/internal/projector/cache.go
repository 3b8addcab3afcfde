package projector

import (
	"slices"
	"sync"

	"github.com/heddle/heddle/llm/internal/step"
)

// A cacheKey is a scope, and the digest of an image's file or of its pixels.
type cacheKey struct{ scope, source step.Digest }

// A cache keeps the embeddings that were used last. The KV cache cannot stand in for it:
// the page in which an image ends also holds the start of the question.
type cache struct {
	sync.Mutex
	entries []entry // the oldest first
	room    int64   // in elements
}

type entry struct {
	key cacheKey
	embedding
}

// mostEntries keeps a search short, where images have few tokens.
const mostEntries = 4096

// find gives an image the embedding that has its key or its content, if there is one.
func (c *cache) find(m *Image) bool {
	c.Lock()
	defer c.Unlock()
	i := slices.IndexFunc(c.entries, func(e entry) bool { return e.key == m.key || e.key.scope == m.key.scope && e.content == m.content })
	if i < 0 {
		return false
	}
	m.embedding = c.entries[i].embedding
	c.entries = append(slices.Delete(c.entries, i, i+1), entry{m.key, m.embedding})
	return true
}

func (c *cache) add(m *Image) {
	c.Lock()
	defer c.Unlock()
	c.entries, c.room = append(c.entries, entry{m.key, m.embedding}), c.room-int64(len(m.rows))
	for len(c.entries) > 0 && c.room < 0 || len(c.entries) > mostEntries {
		c.room += int64(len(c.entries[0].rows))
		c.entries = slices.Delete(c.entries, 0, 1)
	}
}

func (c *cache) clear() {
	c.Lock()
	defer c.Unlock()
	c.entries = nil
}
