package template

// An expression computes a value. The methods that parse one come in order of
// precedence, loosest first.
type expression func(*scope) any

func constant(v any) expression { return func(*scope) any { return v } }

func evaluate(s *scope, expressions []expression) []any {
	s.spend(stepCost * len(expressions))
	values := make([]any, len(expressions))
	for i, e := range expressions {
		values[i] = e(s)
	}
	return values
}

// tuple parses one expression, or several with commas, which make a list.
func (p *parser) tuple() expression {
	items := []expression{p.expression()}
	if !p.at(",") {
		return items[0]
	}
	for p.accept(",") && !p.at(")", "%}", "}}") {
		items = append(items, p.expression())
	}
	return func(s *scope) any { return evaluate(s, items) }
}

func (p *parser) expression() expression {
	defer p.unnest(p.nest())
	then := p.or()
	if !p.accept("if") {
		return then
	}
	condition, otherwise := p.or(), constant(undefined("the result of an if with no else"))
	if p.accept("else") {
		otherwise = p.expression()
	}
	return func(s *scope) any {
		if truth(condition(s)) {
			return then(s)
		}
		return otherwise(s)
	}
}

func (p *parser) or() expression  { return p.logical("or", true, p.and) }
func (p *parser) and() expression { return p.logical("and", false, p.not) }

// logical yields the first operand whose truth is decisive, or else the last.
func (p *parser) logical(word string, decisive bool, operand func() expression) expression {
	operands := []expression{operand()}
	for p.accept(word) {
		operands = append(operands, operand())
	}
	if len(operands) == 1 {
		return operands[0]
	}
	return func(s *scope) (v any) {
		for _, e := range operands {
			if v = e(s); truth(v) == decisive {
				break
			}
		}
		return v
	}
}

func (p *parser) not() expression {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.unnest(p.nest())
	e := p.not()
	return func(s *scope) any { return !truth(e(s)) }
}

// A link is an operator and its right operand.
type link struct {
	operator string
	operand  expression
}

func (p *parser) comparison() expression {
	first := p.binary(0)
	var links []link
	for {
		if p.accept("not", "in") {
			links = append(links, link{"not in", p.binary(0)})
		} else if p.at("==", "!=", "<", "<=", ">", ">=", "in") {
			links = append(links, link{p.next().text, p.binary(0)})
		} else {
			break
		}
	}
	if links == nil {
		return first
	}
	return func(s *scope) any {
		left := first(s)
		for _, l := range links {
			right := l.operand(s)
			if !s.holds(l.operator, left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

var binaryOperators = [][]string{{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}

func (p *parser) binary(level int) expression {
	if level == len(binaryOperators) {
		return p.filtered()
	}
	first := p.binary(level + 1)
	var links []link
	for p.at(binaryOperators[level]...) {
		links = append(links, link{p.next().text, p.binary(level + 1)})
	}
	if links == nil {
		return first
	}
	return func(s *scope) any {
		v := first(s)
		for _, l := range links {
			v = s.arithmetic(l.operator, v, l.operand(s))
		}
		return v
	}
}

func (p *parser) filtered() expression {
	defer p.unnest(p.nesting)
	for e := p.unary(); ; p.nest() {
		switch {
		case p.accept("|"):
			e = p.filter(e)
		case p.accept("is"):
			e = p.test(e)
		default:
			return e
		}
	}
}

func (p *parser) filter(operand expression) expression {
	name, args := p.name(), noArguments
	if p.accept("(") {
		args = p.arguments()
	}
	return func(s *scope) any { return s.filter(name, operand(s), args(s)) }
}

func (p *parser) test(operand expression) expression {
	negated, name, args := p.accept("not"), p.name(), noArguments
	if p.accept("(") {
		args = p.arguments()
	} else if kind := p.tokens[0].kind; kind == tokenString || kind == tokenNumber || p.at("[", "{") ||
		p.atName() && !p.at("and", "or", "if", "else", "is") {
		only := p.postfix()
		args = func(s *scope) arguments { return arguments{positional: []any{only(s)}} }
	}
	return func(s *scope) any { return s.test(name, operand(s), args(s)) != negated }
}

func noArguments(*scope) arguments { return arguments{} }

// arguments parses from after a call's opening parenthesis.
func (p *parser) arguments() func(*scope) arguments {
	var positional, names, values []expression
	p.list(")", func() {
		if name := p.tokens[0].text; p.atName() && p.accept(name, "=") {
			names, values = append(names, constant(Trust(name))), append(values, p.expression())
		} else {
			positional = append(positional, p.expression())
		}
	})
	return func(s *scope) arguments {
		a := arguments{positional: evaluate(s, positional)}
		if names != nil {
			a.named = s.dict(evaluate(s, names), evaluate(s, values))
		}
		return a
	}
}

func (p *parser) unary() expression {
	if !p.at("-", "+") {
		return p.postfix()
	}
	defer p.unnest(p.nest())
	sign, e := p.next().text, p.unary()
	return func(s *scope) any { return s.arithmetic(sign, 0, e(s)) }
}

func (p *parser) postfix() expression {
	defer p.unnest(p.nesting)
	var holder expression // of the attribute that e is, if it is one
	var held string
	for e := p.primary(); ; p.nest() {
		operand, owner, field := e, holder, held
		switch holder = nil; {
		case p.accept("."):
			if p.tokens[0].kind == tokenNumber {
				index := p.primary()
				e = func(s *scope) any { return s.item(operand(s), index(s)) }
			} else if name := p.name(); owner != nil && (name == "append" || name == "pop") {
				e = func(s *scope) any { return s.listMethod(owner(s), field, name) }
			} else {
				holder, held = operand, name
				e = func(s *scope) any { return s.attribute(operand(s), name) }
			}
		case p.accept("["):
			e = p.subscript(operand)
		case p.accept("("):
			args := p.arguments()
			e = func(s *scope) any { return s.call(operand(s), args(s)) }
		default:
			return e
		}
	}
}

func (p *parser) subscript(operand expression) expression {
	var parts []expression
	for more := true; more; more = len(parts) < 3 && p.accept(":") {
		if p.at(":") || p.at("]") && parts != nil {
			parts = append(parts, constant(nil))
		} else {
			parts = append(parts, p.expression())
		}
	}
	p.expect("]")
	if len(parts) == 1 {
		return func(s *scope) any { return s.item(operand(s), parts[0](s)) }
	}
	parts = append(parts, constant(nil))
	return func(s *scope) any { return s.slice(operand(s), parts[0](s), parts[1](s), parts[2](s)) }
}

var keywords = map[string]any{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

func (p *parser) primary() expression {
	switch {
	case p.tokens[0].kind == tokenNumber:
		return constant(parseNumber(p.next().text))
	case p.tokens[0].kind == tokenString:
		var text []byte
		for p.tokens[0].kind == tokenString {
			text = append(text, p.next().text...)
		}
		return constant(Trust(string(text)))
	case p.accept("(", ")"):
		return constant([]any{})
	case p.accept("("):
		e := p.tuple()
		p.expect(")")
		return e
	case p.accept("["):
		var items []expression
		p.list("]", func() { items = append(items, p.expression()) })
		return func(s *scope) any { return evaluate(s, items) }
	case p.accept("{"):
		var keys, values []expression
		p.list("}", func() {
			keys = append(keys, p.expression())
			p.expect(":")
			values = append(values, p.expression())
		})
		return func(s *scope) any { return s.dict(evaluate(s, keys), evaluate(s, values)) }
	}
	name := p.name()
	if v, ok := keywords[name]; ok {
		return constant(v)
	}
	return func(s *scope) any { return s.get(name) }
}
