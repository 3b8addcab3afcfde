package template

import (
	"strings"
	"unicode"
)

// A Text is a string that knows which of its bytes are trusted: written by the
// template or its host, and not by a user. An operation that does not carry the
// marks over yields untrusted text, so a lapse here is a safe one.
type Text struct {
	s     string
	marks string // a mark for each byte of s, or "" if none is trusted
}

const trusted, untrusted = "t", "u"

// Trust returns s with every byte trusted.
func Trust(s string) Text { return Text{s, strings.Repeat(trusted, len(s))} }

func (t Text) String() string { return t.s }

// Trusted reports whether every byte of t.String()[start:end] is trusted.
func (t Text) Trusted(start, end int) bool {
	return t.marks != "" && !strings.Contains(t.marks[start:end], untrusted)
}

// Before returns what precedes the last marker, if there is one.
func (t Text) Before(marker string) (before Text, found bool) {
	i := strings.LastIndex(t.s, marker)
	return t.slice(0, max(i, 0)), i >= 0
}

func (t Text) slice(start, end int) Text {
	if t.marks == "" {
		return Text{s: t.s[start:end]}
	}
	return Text{t.s[start:end], t.marks[start:end]}
}

// mapped applies f, and trusts the result only if all of t is trusted.
func (t Text) mapped(f func(string) string) Text {
	if t.Trusted(0, len(t.s)) {
		return Trust(f(t.s))
	}
	return Text{s: f(t.s)}
}

// trim drops the characters that match from the chosen ends.
func (t Text) trim(left, right bool, match func(rune) bool) Text {
	start, end := 0, len(t.s)
	if right {
		end = len(strings.TrimRightFunc(t.s, match))
	}
	if left {
		start = end - len(strings.TrimLeftFunc(t.s[:end], match))
	}
	return t.slice(start, end)
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || 0x1c <= r && r <= 0x1f }

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

// A builder joins texts, and pays for each byte before it takes the memory.
type builder struct {
	run      *run
	s, marks strings.Builder
}

func (r *run) builder() *builder { return &builder{run: r} }

func (b *builder) write(t Text) {
	if b.s.Len()+len(t.s) > b.run.maxLength {
		fail("a string grows beyond %d bytes", b.run.maxLength)
	}
	b.run.spend(2*len(t.s) + 1)
	if t.marks != "" {
		b.padMarks()
		b.marks.WriteString(t.marks)
	}
	b.s.WriteString(t.s)
}

// plain writes untrusted text.
func (b *builder) plain(s string) { b.write(Text{s: s}) }

func (b *builder) padMarks() { b.marks.WriteString(strings.Repeat(untrusted, b.s.Len()-b.marks.Len())) }

func (b *builder) text() Text {
	if b.marks.Len() > 0 {
		b.padMarks()
	}
	return Text{b.s.String(), b.marks.String()}
}

// join returns the items, printed, with separator between them.
func (r *run) join(separator Text, items ...any) Text {
	b := r.builder()
	for i, item := range items {
		if i > 0 {
			b.write(separator)
		}
		b.write(r.str(item))
	}
	return b.text()
}

// split cuts t at no more than limit separators, or at all if limit is negative.
func (r *run) split(t Text, separator string, limit int) (parts []any) {
	if separator == "" {
		fail("empty separator")
	}
	r.spend(len(t.s))
	for ; limit != 0; limit-- {
		i := strings.Index(t.s, separator)
		if i < 0 {
			break
		}
		r.spend(2 * stepCost)
		parts, t = append(parts, t.slice(0, i)), t.slice(i+len(separator), len(t.s))
	}
	return append(parts, t)
}

// fields is split for runs of white space.
func (r *run) fields(t Text, limit int) (parts []any) {
	for t = t.trim(true, false, isSpace); t.s != ""; limit-- {
		end := strings.IndexFunc(t.s, isSpace)
		if end < 0 || limit == 0 {
			end = len(t.s)
		}
		r.spend(2 * stepCost)
		parts, t = append(parts, t.slice(0, end)), t.slice(end, len(t.s)).trim(true, false, isSpace)
	}
	return parts
}
