package chat

import (
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/internal/template"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// An image goes through the repairs and the template as a mark in its message's text,
// which nobody can guess. So it keeps its place however a history is rearranged, and
// whether or not the template knows of images.
var (
	markPrefix = "IMAGE" + rand.Text()
	anyMark    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(markPrefix + `(\d+)X`) })
)

// maxImages is the most in one chat.
const maxImages = 1024

// ErrNoProjector is the error of an image in a chat with a model that has only text.
var ErrNoProjector = errors.New("the model has no projector, so it takes no images")

// markImages returns the messages with a mark for each image, which is its index in the list.
func (f *Format) markImages(messages []Message) (_ []Message, images []*projector.Image, err error) {
	if !slices.ContainsFunc(messages, func(m Message) bool { return len(m.Images)+len(m.ImageOffsets) > 0 }) {
		return messages, nil, nil
	}
	if f.Projector == nil {
		return nil, nil, f.NoProjector
	}
	if f.ImageToken() == tokenizer.None {
		return nil, nil, fmt.Errorf("the model's vocabulary has no %s, which images need", f.Projector.Token())
	}
	messages = slices.Clone(messages)
	for i := range messages {
		m := &messages[i]
		offsets := m.ImageOffsets
		if len(offsets) == 0 {
			offsets = make([]int, len(m.Images))
		} else if len(offsets) != len(m.Images) {
			return nil, nil, fmt.Errorf("message %d has %d images, but %d offsets", i, len(m.Images), len(offsets))
		}
		var content strings.Builder
		from := 0
		for j, to := range offsets {
			if to < from || to > len(m.Content) || to < len(m.Content) && !utf8.RuneStart(m.Content[to]) {
				return nil, nil, fmt.Errorf("message %d: the offset %d is out of order, or not between characters of its content", i, to)
			}
			image, err := f.Projector.Lay(m.Images[j])
			if err != nil {
				return nil, nil, fmt.Errorf("message %d: %w", i, err)
			}
			fmt.Fprintf(&content, "%s%s%dX", m.Content[from:to], markPrefix, len(images))
			if images, from = append(images, image), to; len(images) > maxImages {
				return nil, nil, fmt.Errorf("%w: a chat may have %d images", ErrTooLong, maxImages)
			}
		}
		m.Content = content.String() + m.Content[from:]
	}
	return messages, images, nil
}

// ImageToken returns the token that holds the place of each of an image's embeddings.
func (f *Format) ImageToken() int32 {
	if f.Projector == nil {
		return tokenizer.None
	}
	return f.tokenizer.Special(f.Projector.Token())
}

// probeParts learns whether the template shows a message's content only as a list of parts.
func (f *Format) probeParts() {
	shows := func() bool {
		prompt, _ := f.render(Request{Messages: []Message{{Role: "user", Content: "canary"}}})
		return strings.Contains(prompt.String(), "canary")
	}
	if !shows() {
		f.onlyParts = true
		f.onlyParts = shows()
	}
}

// contentValue returns a message's text. Where the template knows of images, a user's
// message that has any is a list of parts, as transformers gives it, with each mark
// after its image.
func (f *Format) contentValue(m Message) any {
	hasImages := f.Projector != nil && m.Role == "user" && strings.Contains(m.Content, markPrefix) && strings.Contains(f.source, f.Projector.Placeholder())
	if !hasImages && !f.onlyParts {
		return m.Content
	}
	var parts []any
	from := 0
	addText := func(to int) {
		if to > from || to == len(m.Content) && parts == nil {
			parts, from = append(parts, object("type", "text", "text", m.Content[from:to])), to
		}
	}
	for _, mark := range anyMark().FindAllStringIndex(m.Content, -1) {
		if addText(mark[0]); hasImages {
			parts = append(parts, object("type", "image"))
		}
		addText(mark[1])
	}
	addText(len(m.Content))
	return parts
}

// showImages puts each image's text in the place of its mark, and of what the template
// wrote for it. It returns the images in their order in the prompt.
func (f *Format) showImages(prompt template.Text, images []*projector.Image) (_ template.Text, shown []*projector.Image, err error) {
	if len(images) == 0 {
		return prompt, nil, nil
	}
	var splices []template.Splice
	text, placeholder := prompt.String(), f.Projector.Placeholder()
	for _, mark := range anyMark().FindAllStringSubmatchIndex(text, maxImages+1) {
		i, _ := strconv.Atoi(text[mark[2]:mark[3]])
		if i >= len(images) || slices.Contains(shown, images[i]) {
			return prompt, nil, errors.New("the chat template shows an image twice")
		}
		splice := template.Splice{Start: mark[0], End: mark[1]}
		if before, ok := strings.CutSuffix(text[:mark[0]], placeholder); ok && prompt.Trusted(len(before), mark[0]) {
			splice.Start = len(before)
		}
		splice.With, _, _ = images[i].Text()
		splices, shown = append(splices, splice), append(shown, images[i])
	}
	if len(shown) < len(images) {
		return prompt, nil, fmt.Errorf("the chat template shows only %d of the %d images", len(shown), len(images))
	}
	return prompt.Splice(splices), shown, nil
}

// expandImages turns each of the images' tokens into a run as long as its embeddings.
func (f *Format) expandImages(ids []int32, images []*projector.Image) (expanded []int32, err error) {
	if len(images) == 0 {
		return ids, nil
	}
	token := f.ImageToken()
	for _, image := range images {
		_, runs, length := image.Text()
		for range runs {
			i := slices.Index(ids, token)
			if i < 0 {
				return nil, fmt.Errorf("the tokenizer does not keep %s whole", f.Projector.Token())
			}
			expanded, ids = append(append(expanded, ids[:i]...), slices.Repeat(ids[i:i+1], length)...), ids[i+1:]
		}
	}
	if slices.Contains(ids, token) {
		return nil, fmt.Errorf("the chat template writes %s where there is no image", f.Projector.Token())
	}
	return append(expanded, ids...), nil
}
