package service

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// Read decodes the body into request, refuses what is unsupported, and sets Model and the cache scope.
func (x *Exchange) Read(request any, unsupported ...Unsupported) error {
	body, err := x.readBody()
	if err != nil {
		return err
	}
	if !utf8.Valid(body) {
		return Invalid("", "the body is not valid UTF-8")
	}
	values, err := countValues(body)
	if err != nil {
		return err
	}
	if err := x.Hold(valueCost*values, "the values of its JSON"); err != nil {
		return err
	}
	var fields map[string]json.RawMessage
	if err := decode(body, "", &fields); err != nil {
		return err
	}
	var model, salt string
	reuse := true
	err = cmp.Or(decode(fields["model"], "model", &model), decode(fields["cache_salt"], "cache_salt", &salt), decode(fields["cache_prompt"], "cache_prompt", &reuse))
	for _, u := range unsupported {
		err = cmp.Or(err, u.check(fields))
	}
	if err != nil {
		return err
	}
	if err := decode(body, "", request); err != nil {
		return err
	}
	x.Context = withScope(x.Request, salt, reuse)
	return x.Find(model)
}

// readBody pays for the body as it arrives, so that a client holds no more than it has sent.
func (x *Exchange) readBody() ([]byte, error) {
	tooLarge := Refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %d bytes", x.options.MaxBodyBytes)
	if x.Request.ContentLength > x.options.MaxBodyBytes {
		return nil, tooLarge
	}
	const chunk = 32 << 10
	var body bytes.Buffer
	for source := http.MaxBytesReader(x.writer, x.Request.Body, x.options.MaxBodyBytes); ; {
		n, err := io.CopyN(&body, source, chunk)
		if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
			return nil, tooLarge
		} else if err != nil && err != io.EOF {
			return nil, Invalid("", "the body was cut short")
		}
		x.bodyBytes += n
		if err := x.Hold(bodyByteCost*n, "its body"); err != nil || n < chunk {
			return bytes.TrimPrefix(body.Bytes(), []byte("\uFEFF")), err
		}
	}
}

// countValues returns about how many values some JSON has, without decoding any.
func countValues(data []byte) (values int64, err error) {
	const maxDepth = 10000 // encoding/json's
	var commas []int       // in each list or object that is open
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			if values, commas = values+1, append(commas, 0); len(commas) > maxDepth {
				return 0, Invalid("", "the body is nested more than %d deep", maxDepth)
			}
		case ']', '}':
			commas = commas[:max(0, len(commas)-1)]
		case ',':
			if values++; len(commas) == 0 {
				break
			}
			afterNumber := '0' <= data[i-1] && data[i-1] <= '9'
			if commas[len(commas)-1]++; commas[len(commas)-1] >= maxItems && !afterNumber {
				return 0, Invalid("", "a list has more items than the limit of %d", maxItems)
			}
		}
	}
	return values, nil
}

// decode reads the JSON of the field at path, or of the body if that is empty. Nil is an absent field.
func decode(data []byte, path string, v any) error {
	if data == nil && path != "" {
		return nil
	}
	err := json.Unmarshal(data, v)
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		// The decoder's path includes the Go names of embedded structs, which all end in Fields.
		steps := slices.DeleteFunc(strings.Split(e.Field, "."), func(step string) bool { return strings.HasSuffix(step, "Fields") })
		path = cmp.Or(path, strings.Join(steps, "."))
		return Invalid(path, "%s cannot be this %.80s", cmp.Or(path, "the body"), e.Value)
	} else if _, ok := errors.AsType[*Error](err); !ok && err != nil {
		return Invalid("", "the body is not valid JSON: %v", err)
	}
	return err
}
