package goschema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/big"
	"net"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const (
	octet    = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4     = octet + `(\.` + octet + `){3}`
	ipv6     = `([\da-f]{1,4}(:[\da-f]{1,4}){7}|([\da-f]{1,4}(:[\da-f]{1,4}){0,3})?::([\da-f]{1,4}(:[\da-f]{1,4}){0,2})?)`
	fraction = `-?(0|[1-9]\d{0,17})(\.\d{1,17})?`

	// durationPattern keeps a sum within the 292 years that a time.Duration holds.
	durationPattern = `^-?(\d{1,5}(\.\d{1,3})?(h|m|s|ms|us|ns)){1,4}$`
)

func matching(pattern string) object { return keywords("type", "string", "pattern", "^("+pattern+")$") }
func formatted(format string) object { return keywords("type", "string", "format", format) }

var address = keywords("anyOf", []any{formatted("ipv4"), formatted("ipv6")})

// standard describes the types of the standard library that their kind does not.
var standard = map[reflect.Type]object{
	reflect.TypeFor[time.Duration]():   keywords("type", "integer", "description", "In nanoseconds: one second is 1000000000."),
	reflect.TypeFor[json.RawMessage](): {},
	reflect.TypeFor[json.Number]():     keywords("type", "number"),
	reflect.TypeFor[big.Int]():         keywords("type", "integer"),
	reflect.TypeFor[big.Float]():       matching(fraction),
	reflect.TypeFor[big.Rat]():         matching(fraction + `|-?[1-9]\d{0,17}/[1-9]\d{0,17}`),
	reflect.TypeFor[slog.Level]():      keywords("enum", []any{"DEBUG", "INFO", "WARN", "ERROR"}),
	reflect.TypeFor[net.IP]():          address,
	reflect.TypeFor[netip.Addr]():      address,
	reflect.TypeFor[netip.AddrPort]():  set(matching(`(`+ipv4+`|\[`+ipv6+`\]):`+upTo(65535)), "description", "An IP address, a colon and a port."),
	reflect.TypeFor[netip.Prefix]():    set(matching(ipv4+"/"+upTo(32)+"|"+ipv6+"/"+upTo(128)), "description", "An IP network in CIDR notation."),
}

// examples tell a format from the text of a zero value.
var examples = map[string]*regexp.Regexp{
	"date-time": regexp.MustCompile(`^"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(Z|[+-]\d\d:\d\d)"$`),
	"date":      regexp.MustCompile(`^"\d{4}-\d\d-\d\d"$`),
	"uuid":      regexp.MustCompile(`^"0{8}(-0{4}){3}-0{12}"$`),
}

// byExample describes a type that decodes itself by how its zero value is encoded.
// It returns nil if that says no more than the type's kind does.
func byExample(t reflect.Type) (s object) {
	if implements[encoding.TextUnmarshaler](t) {
		s = keywords("type", "string")
	}
	defer func() { _ = recover() }() // not every type can encode its zero value
	zero, err := json.Marshal(reflect.New(t).Interface())
	if err != nil {
		return s
	}
	for format, example := range examples {
		if example.Match(zero) {
			return formatted(format)
		}
	}
	switch _, _, integer := integerRange(t); {
	case zero[0] == '"':
		return keywords("type", "string")
	case string(zero) == "0" && !integer && implements[json.Unmarshaler](t):
		return keywords("type", "number")
	}
	return s
}

// quoted describes a scalar within a string, as the option ",string" and the keys of a map have it.
func quoted(t reflect.Type) object {
	switch low, high, integer := integerRange(t); {
	case integer && low < 0:
		return set(matching(upTo(high)+"|-"+upTo(high+1)), "description", "An integer.")
	case integer:
		return set(matching(upTo(high)), "description", "An integer, not negative.")
	case t.Kind() == reflect.Bool:
		return keywords("enum", []any{"true", "false"})
	case t.Kind() == reflect.String && t != reflect.TypeFor[json.Number]():
		return matching(`"([^"\\\x00-\x1f]|\\["\\nt])*"`)
	}
	return set(matching(fraction), "description", "A number.")
}

// upTo returns a pattern for the numerals from 0 to n, which is at least 10.
func upTo(n uint64) string {
	digits := strconv.FormatUint(n, 10)
	forms := []string{"0", fmt.Sprintf(`[1-9]\d{0,%d}`, len(digits)-2), digits}
	for i, d := range []byte(digits) { // the first digit that is less than n's
		least := byte('0')
		if i == 0 {
			least = '1'
		}
		if d > least {
			forms = append(forms, fmt.Sprintf(`%s[%c-%c]\d{%d}`, digits[:i], least, d-1, len(digits)-1-i))
		}
	}
	return "(" + strings.Join(forms, "|") + ")"
}
