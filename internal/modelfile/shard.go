package modelfile

import (
	"fmt"
	"regexp"
	"strconv"
)

var shardPattern = regexp.MustCompile(`(?s)^(.*)-(\d{5})-of-(\d{5})\.gguf$`)

// ParseShard splits the name of a GGUF shard, PREFIX-00001-of-00003.gguf. The index counts from 0.
func ParseShard(name string) (prefix string, index, count int, ok bool) {
	match := shardPattern.FindStringSubmatch(name)
	if match == nil {
		return "", 0, 0, false
	}
	number, _ := strconv.Atoi(match[2])
	count, _ = strconv.Atoi(match[3])
	return match[1], number - 1, count, 1 <= number && number <= count
}

// ShardName is the inverse of ParseShard.
func ShardName(prefix string, index, count int) string {
	return fmt.Sprintf("%s-%05d-of-%05d.gguf", prefix, index+1, count)
}
