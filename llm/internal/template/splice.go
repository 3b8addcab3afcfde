package template

import "strings"

// A Splice replaces the bytes of a text from Start up to End with trusted ones.
type Splice struct {
	Start, End int
	With       string
}

// Splice makes some replacements, which are in order and do not overlap.
func (t Text) Splice(splices []Splice) Text {
	if t.marks == "" {
		t.marks = strings.Repeat(untrusted, len(t.s))
	}
	var s, marks strings.Builder
	from := 0
	for _, splice := range splices {
		s.WriteString(t.s[from:splice.Start] + splice.With)
		marks.WriteString(t.marks[from:splice.Start] + Trust(splice.With).marks)
		from = splice.End
	}
	return Text{s.String() + t.s[from:], marks.String() + t.marks[from:]}
}
