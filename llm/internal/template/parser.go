package template

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

// A parser compiles tokens straight to closures.
type parser struct {
	tokens  []token // ends with tokenEnd, which is never consumed
	line    int
	nesting int
	inLoop  bool
}

func (p *parser) next() token {
	t := p.tokens[0]
	if p.line = t.line; t.kind != tokenEnd {
		p.tokens = p.tokens[1:]
	}
	return t
}

// at reports whether the next token is one of the symbols.
func (p *parser) at(symbols ...string) bool {
	return p.tokens[0].kind == tokenSymbol && slices.Contains(symbols, p.tokens[0].text)
}

// accept consumes the symbols if they all come next, in order.
func (p *parser) accept(symbols ...string) bool {
	for i, symbol := range symbols {
		if p.tokens[i].kind != tokenSymbol || p.tokens[i].text != symbol {
			return false
		}
	}
	p.line, p.tokens = p.tokens[0].line, p.tokens[len(symbols):]
	return true
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		fail("expected %s, found %.40q", symbol, p.next().text)
	}
}

func (p *parser) atName() bool {
	r, _ := utf8.DecodeRuneInString(p.tokens[0].text)
	return p.tokens[0].kind == tokenSymbol && (r == '_' || unicode.IsLetter(r))
}

func (p *parser) name() string {
	if !p.atName() {
		fail("expected a name, found %.40q", p.next().text)
	}
	return p.next().text
}

// list calls item for each of a comma-separated list, and consumes the closer.
func (p *parser) list(closer string, item func()) {
	for !p.accept(closer) {
		if item(); !p.at(closer) {
			p.expect(",")
		}
	}
}

// nest counts one more closure around or within the current one, which bounds
// the stack of both parsing and rendering. Use it as: defer p.unnest(p.nest()).
func (p *parser) nest() (before int) {
	if p.nesting++; p.nesting > maxNesting {
		fail("blocks and operators are nested more than %d deep", maxNesting)
	}
	return p.nesting - 1
}

func (p *parser) unnest(before int) { p.nesting = before }

// metered compiles with parse, and makes each evaluation pay for the length of its source.
func (p *parser) metered(parse func() expression) expression {
	start := p.tokens[0]
	e := parse()
	cost := statementCost + (p.tokens[0].offset-start.offset)/2
	return func(s *scope) any {
		s.line = start.line
		s.spend(cost)
		return e(s)
	}
}
