package grammar

import (
	"math"
	"math/big"
	"strings"
)

// A bound is one of minimum, maximum and their exclusive forms.
type bound struct {
	value            *big.Rat
	upper, exclusive bool
}

// Numbers without bounds still fit an int64 or a float64, and come to an end.
var (
	digit      = byteRange('0', '9')
	anyInteger = Sequence(Optional(Literal("-")), Choice(Literal("0"), Sequence(byteRange('1', '9'), Repeat(digit, 0, 17))))
	anyNumber  = Sequence(anyInteger,
		Optional(Sequence(Literal("."), Repeat(digit, 1, 17))),
		Optional(Sequence(oneOf("eE"), Optional(oneOf("+-")), Repeat(digit, 1, 2))))
)

// A bounded number has no exponent, and up to this many decimals: few enough
// that it differs from an exclusive bound as a float64 too, unless a bound has more.
const usualDecimals, mostDecimals = 9, 30

// In a set, numbers have fewer decimals, to leave more of a float64's digits before the point.
const canonicalDecimals = 6

// floatDigits is how many digits a float64 always keeps.
const floatDigits = 15

// numerals makes the rules for numbers, which it counts in units of their last decimal.
type numerals struct {
	*compiler
	decimals  int
	step      *big.Int // divides each number
	canonical bool     // no decimal ends in 0
	known     map[[3]string]*Rule
}

func power(n int) *big.Int { return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(n)), nil) }

func (c *compiler) number(n *Notation, j conjunction, fractional bool) *Rule {
	var bounds []bound
	var divisors []*big.Rat
	for _, s := range j {
		if bounds = append(bounds, s.bounds...); s.multipleOf != nil {
			divisors = append(divisors, s.multipleOf)
		}
	}
	// Validators divide and compare in float64, so the numbers that they do this to should fit one.
	exact := divisors != nil || n.isCanonical()
	m := numerals{compiler: c, step: big.NewInt(1), canonical: n.isCanonical(), known: map[[3]string]*Rule{}}
	switch {
	case bounds == nil && !exact && fractional:
		return anyNumber
	case bounds == nil && !exact:
		return anyInteger
	case fractional && divisors != nil:
		for _, d := range divisors {
			decimals, _ := d.FloatPrec()
			m.decimals = min(max(m.decimals, decimals), mostDecimals)
		}
	case fractional:
		if m.decimals = usualDecimals; m.canonical {
			m.decimals = canonicalDecimals
		}
		for _, b := range bounds {
			decimals, _ := b.value.FloatPrec()
			m.decimals = min(max(m.decimals, decimals+1), mostDecimals)
		}
	}
	unit := power(m.decimals)
	for _, d := range divisors {
		factor := new(big.Rat).Mul(d, new(big.Rat).SetInt(unit)).Num()
		m.step.Mul(m.step, factor.Div(factor, new(big.Int).GCD(nil, nil, m.step, factor)))
		c.spend(m.step.BitLen())
	}
	if exact {
		if rule := m.within(bounds, new(big.Int).Sub(power(floatDigits), big.NewInt(1))); rule != nil {
			return rule
		}
	}
	return m.within(bounds, unit.Mul(unit, big.NewInt(math.MaxInt64)))
}

// within matches the numbers that keep the bounds, and whose magnitude is at most largest.
func (m *numerals) within(bounds []bound, largest *big.Int) *Rule {
	// above is the greatest value, and below is the least one negated.
	above, below := new(big.Int).Set(largest), new(big.Int).Set(largest)
	for _, b := range bounds {
		scaled, limit := new(big.Int).Mul(b.value.Num(), power(m.decimals)), above
		if !b.upper {
			scaled, limit = scaled.Neg(scaled), below
		}
		if _, remainder := scaled.DivMod(scaled, b.value.Denom(), new(big.Int)); b.exclusive && remainder.Sign() == 0 {
			scaled.Sub(scaled, big.NewInt(1))
		}
		if scaled.Cmp(limit) < 0 {
			limit.Set(scaled)
		}
	}
	atLeast := func(floor int64, negated *big.Int) *big.Int {
		if n := new(big.Int).Neg(negated); n.Cmp(big.NewInt(floor)) > 0 {
			return n
		}
		return big.NewInt(floor)
	}
	return Choice(
		m.magnitudes(atLeast(0, below), above),
		Sequence(Literal("-"), m.magnitudes(atLeast(1, above), below)),
	)
}

// magnitudes matches the numerals from low to high, one width of them at a time.
func (m *numerals) magnitudes(low, high *big.Int) *Rule {
	if low.Cmp(high) > 0 {
		return nil
	}
	pad := func(n *big.Int) string {
		digits := n.String()
		return strings.Repeat("0", max(0, m.decimals+1-len(digits))) + digits
	}
	from, last := pad(low), pad(high)
	var rules []*Rule
	for ; len(from) < len(last); from = "1" + strings.Repeat("0", len(from)) {
		rules = append(rules, m.digits(from, strings.Repeat("9", len(from)), new(big.Int)))
	}
	return Choice(append(rules, m.digits(from, last, new(big.Int)))...)
}

// digits matches those from low to high, which have one length, that leave a remainder when
// divided by the step. Trailing zeros after the point may be left out.
func (m *numerals) digits(low, high string, remainder *big.Int) *Rule {
	key := [3]string{low, high, remainder.String()}
	rule, ok := m.known[key]
	if ok {
		return rule
	}
	m.spend(8)
	n := len(low)
	mayEnd := n <= m.decimals && strings.Trim(low, "0") == ""
	if n > 0 {
		if mayEnd && m.canonical {
			low = low[1:] + "1"
		}
		rule = m.firstDigit(low, high, remainder)
	}
	if n == m.decimals {
		rule = Sequence(Literal("."), rule)
	}
	if mayEnd && remainder.Sign() == 0 {
		rule = Optional(rule)
	}
	m.known[key] = rule
	return rule
}

func (m *numerals) firstDigit(low, high string, remainder *big.Int) *Rule {
	n := len(low) - 1
	place := power(n)
	if low > high || remainder.Cmp(power(n+1)) >= 0 {
		return nil
	}
	var rules []*Rule
	for d := low[0]; d <= high[0]; d++ {
		from, to := strings.Repeat("0", n), strings.Repeat("9", n)
		if d == low[0] {
			from = low[1:]
		}
		if d == high[0] {
			to = high[1:]
		}
		left := big.NewInt(int64(d - '0'))
		rest := m.digits(from, to, left.Mod(left.Sub(remainder, left.Mul(left, place)), m.step))
		if last := len(rules) - 1; last >= 0 && rules[last].parts[1] == rest {
			rules[last].parts[0].bytes.add(d)
		} else if rest != nil {
			rules = append(rules, Sequence(byteRange(d, d), rest))
		}
	}
	return Choice(rules...)
}
