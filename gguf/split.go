package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"

	"github.com/heddle/heddle/internal/modelfile"
)

const (
	keySplitIndex   = "split.no"
	keySplitCount   = "split.count"
	keySplitTensors = "split.tensors.count"
)

// A split is a shard's account of the whole. A merged file has a count of 0.
type split struct{ index, count, tensors int }

func readSplit(m *Metadata) (split, error) {
	count, err := GetOr(m, keySplitCount, 0)
	if err != nil || count <= 1 {
		return split{}, err
	}
	index, errIndex := Get[int](m, keySplitIndex)
	tensors, errTensors := Get[int](m, keySplitTensors)
	return split{index, count, tensors}, cmp.Or(errIndex, errTensors)
}

// readShards reads the named file and, if it is a shard, the others, in order.
func readShards(name string, read func(name string) (*header, error)) ([]*header, error) {
	given, err := read(name)
	if err != nil {
		return nil, err
	}
	whole, err := readSplit(given.metadata)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if whole.count <= 1 {
		return []*header{given}, nil
	}
	prefix, index, count, ok := modelfile.ParseShard(name)
	if !ok || index != whole.index || count != whole.count {
		return nil, fmt.Errorf("%s is shard %d of %d, but its name does not end in %s",
			name, whole.index+1, whole.count, modelfile.ShardName("", whole.index, whole.count))
	}

	shards, tensors := make([]*header, count), 0
	shards[index] = given
	for i := range shards {
		other := modelfile.ShardName(prefix, i, count)
		if i != index {
			if shards[i], err = read(other); errors.Is(err, fs.ErrNotExist) {
				return nil, fmt.Errorf("shard %d of %d is missing: %w", i+1, count, err)
			} else if err != nil {
				return nil, err
			}
		}
		if s, err := readSplit(shards[i].metadata); err != nil || s != (split{i, count, whole.tensors}) {
			return nil, fmt.Errorf("%s is not shard %d of the same model as %s", other, i+1, name)
		}
		tensors += len(shards[i].tensors)
	}
	if tensors != whole.tensors {
		return nil, fmt.Errorf("%s: the shards hold %d tensors, but %s is %d", name, tensors, keySplitTensors, whole.tensors)
	}
	return shards, nil
}
