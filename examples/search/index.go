package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/heddle/heddle/llm"
)

// passageWords keeps a passage within what small embedding models are trained on.
const passageWords = 150

type passage struct {
	file   string
	line   int
	text   string
	vector []float32
}

type index struct {
	model    *llm.Model
	passages []passage
}

// newIndex embeds the .txt and .md files in a folder and those below it.
func newIndex(ctx context.Context, model *llm.Model, folder fs.FS) (*index, error) {
	var passages []passage
	err := fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if ext := path.Ext(name); err != nil || entry.IsDir() || ext != ".txt" && ext != ".md" {
			return err
		}
		text, err := fs.ReadFile(folder, name)
		passages = append(passages, split(name, string(text))...)
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(passages) == 0 {
		return nil, errors.New("the folder has no text in .txt or .md files")
	}
	texts := make([]string, len(passages))
	for i, p := range passages {
		texts[i] = p.text
	}
	vectors, _, err := model.Embed(ctx, texts, &llm.EmbedOptions{Prompt: "document", Truncate: true, Normalized: true})
	for i, vector := range vectors {
		passages[i].vector = vector
	}
	return &index{model, passages}, err
}

// split cuts a text into paragraphs, and long paragraphs into parts.
func split(file, text string) (passages []passage) {
	var words []string
	first := 1
	for i, line := range strings.Split(strings.TrimPrefix(text, "\ufeff")+"\n", "\n") {
		fields := strings.Fields(line)
		if words = append(words, fields...); len(fields) > 0 {
			continue
		}
		for part := range slices.Chunk(words, passageWords) {
			passages = append(passages, passage{file: file, line: first, text: strings.Join(part, " ")})
		}
		words, first = nil, i+2
	}
	return passages
}

// nearest returns up to n passages, the most similar to the question first.
func (x *index) nearest(ctx context.Context, question string, n int) ([]passage, error) {
	vectors, _, err := x.model.Embed(ctx, []string{question}, &llm.EmbedOptions{Prompt: "query", Normalized: true})
	if err != nil {
		return nil, err
	}
	type match struct {
		passage *passage
		cosine  float32
	}
	matches := make([]match, len(x.passages))
	for i := range matches {
		matches[i].passage = &x.passages[i]
		for k, v := range x.passages[i].vector {
			matches[i].cosine += v * vectors[0][k] // both have length 1
		}
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Compare(b.cosine, a.cosine) })
	var found []passage
	for _, m := range matches[:min(n, len(matches))] {
		found = append(found, *m.passage)
	}
	return found, nil
}
