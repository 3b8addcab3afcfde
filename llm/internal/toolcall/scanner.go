package toolcall

import "strings"

// A scanner looks through a text that arrives in parts, at each byte once.
type scanner struct {
	offset, depth             int
	inBody, inString, escaped bool
}

// pass moves beyond marker, if it has come.
func (s *scanner) pass(text, marker string) bool {
	i := strings.Index(text[s.offset:], marker)
	if i < 0 {
		s.offset = max(s.offset, len(text)-len(marker)+1)
		return false
	}
	s.offset += i + len(marker)
	return true
}

// json finds the end of an object or an array. Anything else ends before it begins.
func (s *scanner) json(text string) (end int, ended bool) {
	for ; s.offset < len(text); s.offset++ {
		switch b := text[s.offset]; {
		case s.inString:
			s.inString, s.escaped = b != '"' || s.escaped, b == '\\' && !s.escaped
		case b == '{' || b == '[':
			s.depth++
		case strings.IndexByte(whiteSpace, b) >= 0:
		case s.depth == 0:
			return s.offset, true
		case b == '"':
			s.inString = true
		case b == '}' || b == ']':
			if s.depth--; s.depth == 0 {
				return s.offset + 1, true
			}
		}
	}
	return 0, false
}

// tagged returns a scan for a body that runs from first to last, which does not count
// between open and one of closes. Any other body ends before it begins.
func tagged(first, last, open string, closes ...string) func(*scanner, string) (int, bool) {
	awaited := map[bool][]string{false: {last, open}, true: closes}
	return func(s *scanner, body string) (int, bool) {
		if !s.inBody {
			found, undecided := begins(trimLeft(body), first)
			if s.inBody = found != ""; !s.inBody {
				return 0, !undecided
			}
		}
		for {
			switch found, undecided := begins(body[s.offset:], awaited[s.inString]...); {
			case undecided:
				return 0, false
			case found == "":
				s.offset++
			case found == last:
				return s.offset + len(last), true
			default:
				s.offset, s.inString = s.offset+len(found), !s.inString
			}
		}
	}
}

// begins returns the marker with which text begins, or else reports whether it may yet when it grows.
func begins(text string, markers ...string) (found string, undecided bool) {
	for _, marker := range markers {
		if strings.HasPrefix(text, marker) {
			return marker, false
		}
		undecided = undecided || strings.HasPrefix(marker, text)
	}
	return "", undecided
}
