// Package shardname knows how the shards of a split GGUF file are named.
package shardname

import (
	"fmt"
	"regexp"
	"strconv"
)

var pattern = regexp.MustCompile(`(?s)^(.*)-(\d{5})-of-(\d{5})\.gguf$`)

// Parse splits PREFIX-00001-of-00003.gguf. The index counts from 0.
func Parse(name string) (prefix string, index, count int, ok bool) {
	match := pattern.FindStringSubmatch(name)
	if match == nil {
		return "", 0, 0, false
	}
	number, _ := strconv.Atoi(match[2])
	count, _ = strconv.Atoi(match[3])
	return match[1], number - 1, count, 1 <= number && number <= count
}

// Format is the inverse of Parse.
func Format(prefix string, index, count int) string {
	return fmt.Sprintf("%s-%05d-of-%05d.gguf", prefix, index+1, count)
}
