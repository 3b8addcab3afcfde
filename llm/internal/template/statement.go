package template

import "slices"

// A statement runs, and says how its loop goes on.
type statement func(*scope) flow

type flow int

const (
	flowNext flow = iota
	flowBreak
	flowContinue
)

// block parses up to a tag that begins with one of enders, and consumes that word.
func (p *parser) block(enders ...string) (body statement, ender string) {
	defer p.unnest(p.nest())
	var statements []statement
	body = func(s *scope) flow {
		for _, run := range statements {
			s.spend(statementCost)
			if f := run(s); f != flowNext {
				return f
			}
		}
		return flowNext
	}
	for {
		switch t := p.next(); {
		case t.kind == tokenEnd && len(enders) == 0:
			return body, ""
		case t.kind == tokenEnd:
			fail("%s is missing", enders[0])
		case t.kind == tokenData:
			statements = append(statements, printing(constant(Trust(t.text))))
		case t.text == "{{":
			statements = append(statements, printing(p.metered(p.tuple)))
			p.expect("}}")
		case p.at(enders...):
			return body, p.name()
		default:
			statements = append(statements, p.statement())
			p.expect("%}")
		}
	}
}

// body parses from the end of a tag up to one of enders.
func (p *parser) body(enders ...string) (statement, string) {
	p.accept(":")
	p.expect("%}")
	return p.block(enders...)
}

// isolated is body for a block that break and continue cannot leave.
func (p *parser) isolated(ender string) statement {
	inLoop := p.inLoop
	p.inLoop = false
	body, _ := p.body(ender)
	p.inLoop = inLoop
	return body
}

func printing(e expression) statement {
	return func(s *scope) flow {
		text := s.str(e(s))
		s.out.write(text)
		return flowNext
	}
}

// statement parses from a tag's first word up to the %} of its last tag.
func (p *parser) statement() statement {
	switch word := p.name(); {
	case word == "if":
		return p.conditional()
	case word == "for":
		return p.loop()
	case word == "set":
		return p.assignment()
	case word == "macro":
		return p.macro()
	case word == "filter":
		return printing(p.captured(true, "endfilter"))
	case word == "generation": // marks the assistant's text for training
		return printing(p.captured(false, "endgeneration"))
	case word == "break" && p.inLoop:
		return func(*scope) flow { return flowBreak }
	case word == "continue" && p.inLoop:
		return func(*scope) flow { return flowContinue }
	default:
		fail("unexpected tag %.40q", word)
		return nil
	}
}

func nothing(*scope) flow { return flowNext }

func (p *parser) conditional() statement {
	defer p.unnest(p.nest())
	condition := p.metered(p.tuple)
	then, ender := p.body("endif", "elif", "else")
	otherwise := nothing
	switch ender {
	case "elif":
		otherwise = p.conditional()
	case "else":
		otherwise, _ = p.body("endif")
	}
	return func(s *scope) flow {
		if truth(condition(s)) {
			return then(s)
		}
		return otherwise(s)
	}
}

func (p *parser) loop() statement {
	assign := p.target()
	p.expect("in")
	source := p.metered(p.or)
	var condition expression
	if p.accept("if") {
		condition = p.metered(p.expression)
	}
	inLoop := p.inLoop
	p.inLoop = true
	body, ender := p.body("endfor", "else")
	p.inLoop = inLoop
	otherwise := nothing
	if ender == "else" {
		otherwise, _ = p.body("endfor")
	}
	return func(s *scope) flow {
		items := s.items(source(s))
		if condition != nil {
			inner := s.child()
			items = slices.DeleteFunc(s.clone(items), func(item any) bool {
				assign(inner, item)
				return !truth(condition(inner))
			})
		}
		if len(items) == 0 {
			return otherwise(s.child())
		}
		for i, item := range items {
			inner, changes, printed := s.child(), s.changes, s.out.s.Len()
			inner.set("loop", loopState{items, i})
			if assign(inner, item); body(inner) == flowBreak {
				break
			}
			// If an iteration ignores its item and does nothing, so will the rest. Templates
			// that test a flag in place of a break, such as Gemma 4's, are then linear.
			if !inner.consulted && s.changes == changes && s.out.s.Len() == printed {
				break
			}
		}
		return flowNext
	}
}

// target parses what is assigned to: a name, names to unpack into, or a namespace's attribute.
func (p *parser) target() func(*scope, any) {
	parenthesized := p.accept("(")
	names := []string{p.name()}
	if p.accept(".") {
		attribute := Text{s: p.name()}
		return func(s *scope, v any) {
			n, ok := s.get(names[0]).(namespace)
			if !ok {
				fail("%s is not a namespace", names[0])
			}
			s.spend(len(attribute.s))
			n.set(attribute, v)
			s.changes++
		}
	}
	for p.accept(",") {
		names = append(names, p.name())
	}
	if parenthesized {
		p.expect(")")
	}
	return func(s *scope, v any) {
		items := []any{v}
		if len(names) > 1 {
			if items = s.items(v); len(items) != len(names) {
				fail("cannot unpack %d values into %d names", len(items), len(names))
			}
		}
		for i, name := range names {
			s.spend(statementCost + len(name))
			s.set(name, items[i])
		}
	}
}

func (p *parser) assignment() statement {
	assign := p.target()
	var value expression
	if p.accept("=") {
		value = p.metered(p.tuple)
	} else {
		value = p.captured(p.accept("|"), "endset")
	}
	return func(s *scope) flow {
		assign(s, value(s))
		return flowNext
	}
}

// captured parses a block whose output is a value, after the filters that it may go through.
func (p *parser) captured(filtered bool, ender string) expression {
	defer p.unnest(p.nesting)
	var body statement
	e := p.metered(func() expression {
		e := func(s *scope) any { return s.child().capture(body) }
		for ; filtered; filtered = p.accept("|") {
			p.nest()
			e = p.filter(e)
		}
		return e
	})
	body = p.isolated(ender)
	return e
}

func (p *parser) macro() statement {
	name := p.name()
	var parameters []string
	var defaults []expression
	p.expect("(")
	p.list(")", func() {
		parameter := p.name()
		value := constant(undefined(parameter))
		if p.accept("=") {
			value = p.metered(p.expression)
		}
		parameters, defaults = append(parameters, parameter), append(defaults, value)
	})
	body := p.isolated("endmacro")
	return func(s *scope) flow {
		s.spend(mapCost + len(name)) // the macro keeps its scope alive
		s.set(name, function(func(r *run, a arguments) any {
			if r.calls++; r.calls > maxCalls {
				fail("macros call each other more than %d deep", maxCalls)
			}
			if len(a.positional) > len(parameters) {
				fail("%s takes %d arguments, not %d", name, len(parameters), len(a.positional))
			}
			inner := s.child()
			for i, parameter := range parameters {
				r.spend(stepCost + len(parameter))
				v, ok := a.lookup(i, parameter)
				if !ok {
					v = defaults[i](inner)
				}
				inner.set(parameter, v)
			}
			text := inner.capture(body)
			r.calls--
			return text
		}))
		return flowNext
	}
}
