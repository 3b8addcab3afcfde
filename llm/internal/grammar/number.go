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

func (c *compiler) number(j conjunction, fractional bool) *Rule {
	var bounds []bound
	for _, s := range j {
		bounds = append(bounds, s.bounds...)
	}
	decimals := 0
	switch {
	case bounds == nil && fractional:
		return anyNumber
	case bounds == nil:
		return anyInteger
	case fractional:
		decimals = usualDecimals
		for _, b := range bounds {
			n, _ := b.value.FloatPrec()
			decimals = min(max(decimals, n+1), mostDecimals)
		}
	}
	// From here on, numbers are integers in units of the last decimal.
	one, unit := big.NewInt(1), new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(decimals)), nil)
	// above is the greatest value, and below is the least one negated.
	above := new(big.Int).Mul(big.NewInt(math.MaxInt64), unit)
	below := new(big.Int).Set(above)
	for _, b := range bounds {
		scaled, limit := new(big.Int).Mul(b.value.Num(), unit), above
		if !b.upper {
			scaled, limit = scaled.Neg(scaled), below
		}
		if _, remainder := scaled.DivMod(scaled, b.value.Denom(), new(big.Int)); b.exclusive && remainder.Sign() == 0 {
			scaled.Sub(scaled, one)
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
		c.magnitudes(atLeast(0, below), above, decimals),
		Sequence(Literal("-"), c.magnitudes(atLeast(1, above), below, decimals)),
	)
}

// magnitudes matches the numerals from low to high, one width of them at a time.
func (c *compiler) magnitudes(low, high *big.Int, decimals int) *Rule {
	if low.Cmp(high) > 0 {
		return nil
	}
	pad := func(n *big.Int) string {
		digits := n.String()
		return strings.Repeat("0", max(0, decimals+1-len(digits))) + digits
	}
	from, last := pad(low), pad(high)
	var rules []*Rule
	for ; len(from) < len(last); from = "1" + strings.Repeat("0", len(from)) {
		rules = append(rules, c.digits(from, strings.Repeat("9", len(from)), decimals))
	}
	return Choice(append(rules, c.digits(from, last, decimals))...)
}

// digits matches from low to high, which have one length. The point comes before
// the last decimals digits, of which trailing zeros may be left out.
func (c *compiler) digits(low, high string, decimals int) *Rule {
	c.spend(8)
	n := len(low)
	if strings.Trim(low, "0") == "" && strings.Trim(high, "9") == "" {
		if n < decimals {
			return Repeat(digit, 0, n)
		}
		return Sequence(Repeat(digit, n-decimals, n-decimals), Optional(Sequence(Literal("."), Repeat(digit, 1, decimals))))
	}
	zeros, nines := strings.Repeat("0", n-1), strings.Repeat("9", n-1)
	branch := func(first, last byte, low, high string) *Rule {
		if first > last {
			return nil
		}
		return Sequence(byteRange(first, last), c.digits(low, high, decimals))
	}
	var rule *Rule
	if a, b := low[0], high[0]; a == b {
		rule = branch(a, a, low[1:], high[1:])
	} else {
		rule = Choice(branch(a, a, low[1:], nines), branch(a+1, b-1, zeros, nines), branch(b, b, zeros, high[1:]))
	}
	if n == decimals {
		rule = Sequence(Literal("."), rule)
	}
	if n <= decimals && strings.Trim(low, "0") == "" {
		return Optional(rule)
	}
	return rule
}
