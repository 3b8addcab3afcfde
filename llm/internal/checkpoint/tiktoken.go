package checkpoint

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// Kimi's tokenizer is a class in Python, which has the pre-tokenizer, and a file of tokens.
const tikTokenClass, tikTokenFile = "TikTokenTokenizer", "tiktoken.model"

// The work of finding merges grows with the square of a token's length. Kimi's file has 3 MB.
const maxTikTokenLength, maxTikTokenBytes, maxTikTokenMergeBytes = 1024, 16 << 20, 64 << 20

// readTikToken takes lines that each have a token in Base64 and its rank, which is also its id.
// Any two tokens merge if together they are another, in the order of that one's rank.
func (v *vocabulary) readTikToken(lines []string) error {
	ranks, texts, size := map[string]int{}, map[int]string{}, 0
	for i, line := range lines {
		encoded, number, _ := strings.Cut(line, " ")
		token, errToken := base64.StdEncoding.DecodeString(encoded)
		rank, errRank := strconv.Atoi(number)
		if _, known := ranks[string(token)]; errToken != nil || errRank != nil || len(token) == 0 || known || texts[rank] != "" {
			return fmt.Errorf("line %d is not a new token in Base64 with a new rank", i+1)
		}
		if size += len(token); len(token) > maxTikTokenLength || size > maxTikTokenBytes {
			return fmt.Errorf("a token may have %d bytes, and all of them %d MiB", maxTikTokenLength, maxTikTokenBytes>>20)
		}
		ranks[string(token)], texts[rank] = rank, string(token)
		if err := v.put(rank, tokenizer.ByteLevel(string(token)), tokenizer.Normal); err != nil {
			return err
		}
	}

	v.model, v.pre, v.merges, size = "gpt2", "kimi-k2", []string{}, 0
	v.switches["add_bos_token"], v.switches["add_eos_token"] = false, false
	for _, rank := range slices.Sorted(maps.Keys(texts)) {
		for token, cut := texts[rank], 1; cut < len(token); cut++ {
			left, hasLeft := ranks[token[:cut]]
			right, hasRight := ranks[token[cut:]]
			if !hasLeft || !hasRight {
				continue
			}
			if size += len(token); size > maxTikTokenMergeBytes {
				return errors.New("its tokens have too many merges")
			}
			v.merges = append(v.merges, v.tokens[left]+" "+v.tokens[right])
		}
	}
	return nil
}
