package template

import (
	"regexp"
	"strconv"
	"strings"
)

type tokenKind int

const (
	tokenEnd    tokenKind = iota
	tokenData             // text outside the tags
	tokenSymbol           // an operator, a name, or a tag's delimiter
	tokenString
	tokenNumber
)

type token struct {
	kind         tokenKind
	text         string
	line, offset int
}

var (
	tagStart      = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart      = regexp.MustCompile(`^\s*raw\s*(-%\}\s*|%\})`)
	rawEnd        = regexp.MustCompile(`\{%[-+]?\s*endraw\s*[-+]?%\}`)
	numberLiteral = regexp.MustCompile(`^\d[\d_]*(\.\d+)?([eE][-+]?\d+)?`)
	symbolLiteral = regexp.MustCompile(`^([\pL_][\pL\d_]*|\*\*|//|[=!<>]=|[-+*/%~<>=()\[\]{}.,:|])`)
)

// A lexer cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks on.
type lexer struct {
	source string
	offset int
	line   *int
	tokens []token
}

func lex(source string, line *int) []token {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(source, "\uFEFF"))
	*line = 1
	l := &lexer{source: strings.TrimSuffix(source, "\n"), line: line}
	for {
		at := tagStart.FindStringIndex(l.rest())
		if at == nil {
			l.emit(tokenData, l.rest(), len(l.rest()))
			l.emit(tokenEnd, "the end", 0)
			return l.tokens
		}
		opener := l.rest()[at[0]:at[1]]
		l.data(at[0], opener)
		l.skip(len(opener))
		switch opener[1] {
		case '#':
			l.comment()
		case '{':
			l.tag("{{", "}}")
		default:
			if !l.raw() {
				l.tag("{%", "%}")
			}
		}
	}
}

func (l *lexer) rest() string { return l.source[l.offset:] }

func (l *lexer) skip(n int) {
	*l.line += strings.Count(l.rest()[:n], "\n")
	l.offset += n
}

func (l *lexer) skipSpace() { l.skip(len(l.rest()) - len(strings.TrimLeftFunc(l.rest(), isSpace))) }

func (l *lexer) emit(kind tokenKind, text string, size int) {
	if kind != tokenData || text != "" {
		l.tokens = append(l.tokens, token{kind, text, *l.line, l.offset})
	}
	l.skip(size)
}

// data takes the n bytes before a tag, less the white space that the tag's opener eats.
func (l *lexer) data(n int, opener string) {
	text := l.rest()[:n]
	switch {
	case strings.HasPrefix(opener[2:], "-"):
		text = strings.TrimRightFunc(text, isSpace)
	case opener[1] != '{' && !strings.HasPrefix(opener[2:], "+"):
		start := strings.LastIndexByte(text, '\n') + 1
		if at := l.offset + start; (at == 0 || l.source[at-1] == '\n') && strings.TrimFunc(text[start:], isSpace) == "" {
			text = text[:start]
		}
	}
	l.emit(tokenData, text, n)
}

// close skips text that ends a tag, and the white space that it eats.
func (l *lexer) close(closer string) {
	l.skip(len(closer))
	switch closer = closer[:len(closer)-1]; {
	case strings.HasSuffix(closer[:len(closer)-1], "-"):
		l.skipSpace()
	case !strings.HasSuffix(closer[:len(closer)-1], "+") && !strings.HasSuffix(closer, "}") && strings.HasPrefix(l.rest(), "\n"):
		l.skip(1)
	}
}

func (l *lexer) comment() {
	end := strings.Index(l.rest(), "#}")
	if end < 0 {
		fail("a comment is not closed")
	}
	l.close(l.rest()[:end+2])
}

func (l *lexer) raw() bool {
	start := rawStart.FindString(l.rest())
	if start == "" {
		return false
	}
	l.skip(len(start))
	at := rawEnd.FindStringIndex(l.rest())
	if at == nil {
		fail("a raw block is not closed")
	}
	closer := l.rest()[at[0]:at[1]]
	l.data(at[0], closer)
	l.close(closer)
	return true
}

func (l *lexer) tag(opener, closer string) {
	l.emit(tokenSymbol, opener, 0)
	for braces := 0; ; {
		l.skipSpace()
		rest := l.rest()
		if rest == "" {
			fail("%s is not closed", opener)
		}
		for _, sign := range []string{"", "-", "+"} {
			if braces == 0 && strings.HasPrefix(rest, sign+closer) {
				l.emit(tokenSymbol, closer, 0)
				l.close(sign + closer)
				return
			}
		}
		if rest[0] == '\'' || rest[0] == '"' {
			text, size := unquote(rest)
			l.emit(tokenString, text, size)
		} else if text := numberLiteral.FindString(rest); text != "" {
			l.emit(tokenNumber, strings.ReplaceAll(text, "_", ""), len(text))
		} else if text := symbolLiteral.FindString(rest); text != "" {
			braces += strings.Count(text, "{") - strings.Count(text, "}")
			l.emit(tokenSymbol, text, len(text))
		} else {
			fail("unexpected %.1q", rest)
		}
	}
}

// unquote reads the Python string literal at the start of source.
func unquote(source string) (text string, size int) {
	var b strings.Builder
	for rest := source[1:]; rest != ""; {
		switch {
		case rest[0] == source[0]:
			return b.String(), len(source) - len(rest) + 1
		case strings.HasPrefix(rest, "\\\n"):
			rest = rest[2:]
		case strings.HasPrefix(rest, `\'`), strings.HasPrefix(rest, `\"`):
			b.WriteByte(rest[1])
			rest = rest[2:]
		default:
			if r, _, tail, err := strconv.UnquoteChar(rest, 0); rest[0] == '\\' && err == nil {
				b.WriteRune(r)
				rest = tail
			} else {
				b.WriteByte(rest[0])
				rest = rest[1:]
			}
		}
	}
	panic(failure("a string is not closed"))
}
