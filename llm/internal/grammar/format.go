package grammar

import (
	"fmt"
	"strings"
)

const (
	datePattern = `[1-9]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)` +
		`|[1-9]\d(?:0[48]|[2468][048]|[13579][26])-02-29|(?:[2468][048]|[13579][26])00-02-29`
	clockPattern = `(?:[01]\d|2[0-3]):[0-5]\d`
	timePattern  = clockPattern + `:[0-5]\d(?:\.\d{1,9})?(?:Z|[+-]` + clockPattern + `)`
	spanPattern  = `T(?:\d{1,6}H(?:\d{1,6}M(?:\d{1,6}S)?)?|\d{1,6}M(?:\d{1,6}S)?|\d{1,9}S)`
	daysPattern  = `(?:\d{1,4}Y(?:\d{1,4}M(?:\d{1,6}D)?)?|\d{1,4}M(?:\d{1,6}D)?|\d{1,6}D)`

	// A label has no "--", which international names reserve.
	labelPattern = `[a-z\d](?:-?[a-z\d]){0,28}`
	hostPattern  = labelPattern + `(?:\.` + labelPattern + `){0,3}\.[a-z]{2,12}`
	emailPattern = `[\w+-]{1,20}(?:\.[\w+-]{1,20}){0,2}@` + hostPattern
	octetPattern = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4Pattern  = octetPattern + `(?:\.` + octetPattern + `){3}`

	segmentCharacter = `[\w.~&=+,;@-]|%[\dA-F]{2}`
	pathPattern      = `(?:[/?:]|` + segmentCharacter + `)*`
	fragmentPattern  = `(?:#` + pathPattern + `)?`
	portAndPath      = `(?::(?:[1-9]\d{0,3}|[1-5]\d{4}))?(?:[/?]` + pathPattern + `)?` + fragmentPattern
	webPattern       = `https?://(?:` + hostPattern + `|localhost|` + ipv4Pattern + `)` + portAndPath
	uriPattern       = `[a-z][a-z\d+.-]*:(?://[\w.~-]*` + portAndPath + `|/?(?:` + segmentCharacter + `)` + pathPattern + fragmentPattern + `)`
	referencePattern = webPattern + `|/?(?:(?:` + segmentCharacter + `)+(?:[/?]` + pathPattern + `)?)?` + fragmentPattern
	pointerPattern   = `(?:/(?:[^/~]|~[01])*)*`
	base64Pattern    = `(?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?`
)

var ipv6Pattern = func() string {
	const group = `[\da-f]{1,4}`
	forms := []string{group + `(?::` + group + `){7}`}
	for before := range 7 { // the groups before "::"
		left := strings.TrimSuffix(strings.Repeat(group+":", before), ":")
		forms = append(forms, fmt.Sprintf(`%s::(?:%s(?::%[2]s){0,%d})?`, left, group, 6-before))
	}
	return strings.Join(forms, "|")
}()

func uuidPattern(version, variant string) string {
	return `[\da-f]{8}-[\da-f]{4}-` + version + `[\da-f]{3}-` + variant + `[\da-f]{3}-[\da-f]{12}`
}

// formats holds patterns for the specification's formats, and for some of OpenAPI's and pydantic's.
// The first is the usual form, which every validator takes. A second, wider one serves when a
// schema's own pattern or length rules out the first.
var formats = map[string][]string{
	"date":      {datePattern},
	"time":      {timePattern},
	"date-time": {`(?:` + datePattern + `)T` + timePattern},
	"duration":  {`P(?:\d{1,6}W|` + daysPattern + `(?:` + spanPattern + `)?|` + spanPattern + `)`},

	"uuid":  {uuidPattern(`[\da-f]`, `[\da-f]`), "(?i)" + uuidPattern(`[\da-f]`, `[\da-f]`)},
	"uuid1": {uuidPattern("1", "[89ab]")}, "uuid3": {uuidPattern("3", "[89ab]")}, "uuid4": {uuidPattern("4", "[89ab]")},
	"uuid5": {uuidPattern("5", "[89ab]")}, "uuid7": {uuidPattern("7", "[89ab]")},

	"hostname": {hostPattern, `[A-Za-z](?:-?[A-Za-z\d]){0,28}(?:\.[A-Za-z](?:-?[A-Za-z\d]){0,28}){0,3}`}, "idn-hostname": {hostPattern},
	"email": {emailPattern}, "idn-email": {emailPattern}, "name-email": {emailPattern},
	"ipv4": {ipv4Pattern}, "ipv6": {ipv6Pattern}, "ipvanyaddress": {ipv4Pattern + "|" + ipv6Pattern},

	"uri": {webPattern, uriPattern}, "iri": {webPattern, uriPattern},
	"uri-reference": {referencePattern, uriPattern}, "iri-reference": {referencePattern, uriPattern},
	"uri-template":          {`(?:[\w.~/?&=+:@#-]|\{\w+\})*`},
	"json-pointer":          {pointerPattern},
	"relative-json-pointer": {`(?:0|[1-9]\d{0,3})(?:#|` + pointerPattern + `)`},
	"regex":                 {`(?:[$^|]|(?:[\w ,:;=@/.-]|\\[dDsSwW.]|\[\^?(?:\w|a-z|A-Z|0-9|\\[dsw.])+\])(?:[*+?]|\{\d{1,3}\})?)*`},
	"byte":                  {base64Pattern}, "base64": {base64Pattern},
}
