package modelfile

import (
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// A checkpoint's folder holds its weights, or an index of their shards.
const (
	Weights     = "model.safetensors"
	WeightIndex = "model.safetensors.index.json"
)

const maxShards = 1024

// ReadIndex returns the shard of each tensor in a safetensors index, and the
// shards in order, as names relative to the index.
func ReadIndex(fsys fs.FS, name string) (shardOf map[string]string, shards []string, err error) {
	var index struct {
		ShardOf map[string]string `json:"weight_map"`
	}
	if err := ReadJSON(fsys, name, &index); err != nil {
		return nil, nil, err
	}
	shards = slices.Compact(slices.Sorted(maps.Values(index.ShardOf)))
	if len(shards) == 0 || len(shards) > maxShards {
		return nil, nil, fmt.Errorf("%s: weight_map names %d shards, not 1 to %d", name, len(shards), maxShards)
	}
	for _, shard := range shards {
		if !IsLocal(shard) {
			return nil, nil, fmt.Errorf("%s: the shard %.100q is outside its folder", name, shard)
		}
	}
	return index.ShardOf, shards, nil
}

// IsLocal reports whether a name from a stranger stays inside its folder, on every system.
func IsLocal(name string) bool {
	return fs.ValidPath(name) && name != "." && !strings.ContainsAny(name, "\\:\x00") && filepath.IsLocal(name)
}
