package service

import (
	"cmp"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/heddle/heddle/llm"
)

// The limits on a form.
const maxParts, maxFieldBytes = 64, 1 << 20

// A Form is a multipart body: fields of text, and one file.
type Form struct {
	Fields map[string][]string // a list's name is without its "[]"
	File   io.Reader
}

// ReadForm keeps the part named file in memory, and never on disk. It sets Model too.
func (x *Exchange) ReadForm(file string) (form Form, err error) {
	tooLarge := Refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is over the limit of %d bytes", x.options.MaxBodyBytes)
	if x.Request.ContentLength > x.options.MaxBodyBytes {
		return form, tooLarge
	}
	request := *x.Request
	request.Body = http.MaxBytesReader(x.writer, request.Body, x.options.MaxBodyBytes)
	parts, err := request.MultipartReader()
	if err != nil {
		return form, Invalid("", "the body must be multipart/form-data")
	}
	form.Fields = map[string][]string{}
	for count := 0; err == nil; count++ {
		var part *multipart.Part
		if part, err = parts.NextPart(); err == nil && count == maxParts {
			err = Invalid("", "the form has more than %d parts", maxParts)
		} else if err == nil {
			err = x.readPart(&form, part, file)
		}
	}
	if err == io.EOF { // only once the body has ended does the server notice a client that leaves
		_, rest := io.Copy(io.Discard, request.Body)
		err = cmp.Or(rest, err)
	}
	_, refused := errors.AsType[*Error](err)
	switch _, large := errors.AsType[*http.MaxBytesError](err); {
	case large:
		return form, tooLarge
	case refused, errors.Is(err, llm.ErrBusy):
		return form, err
	case err != io.EOF:
		return form, Invalid("", "the form is malformed or cut short")
	case form.File == nil:
		return form, Invalid(file, "the form has no %s", file)
	}
	return form, x.Find(strings.Join(form.Fields["model"], ", "))
}

// readPart pays for a part as it arrives.
func (x *Exchange) readPart(form *Form, part *multipart.Part, file string) error {
	const chunkSize = 32 << 10
	name := strings.TrimSuffix(part.FormName(), "[]")
	var chunks []io.Reader
	for more := true; more; {
		var chunk strings.Builder
		chunk.Grow(chunkSize)
		_, err := io.CopyN(&chunk, part, chunkSize)
		if more = err == nil; !more && err != io.EOF {
			return err
		} else if chunks = append(chunks, strings.NewReader(chunk.String())); name != file && len(chunks)*chunkSize > maxFieldBytes {
			return Invalid("", "the field %.80q is over the limit of %d bytes", name, maxFieldBytes)
		} else if err := x.Hold(chunkSize, "its body"); err != nil {
			return err
		}
	}
	if name == file && form.File != nil {
		return Invalid(file, "the form has more than one %s", file)
	} else if name == file {
		form.File = io.MultiReader(chunks...)
		return nil
	}
	text, err := io.ReadAll(io.MultiReader(chunks...))
	if form.Fields[name] = append(form.Fields[name], string(text)); !utf8.Valid(text) {
		return Invalid("", "the field %.80q is not valid UTF-8", name)
	}
	return err
}

// Text sends a whole answer that is not JSON.
func (r *response) Text(contentType, text string) error {
	r.writer.Header().Set("Content-Type", contentType+"; charset=utf-8")
	r.writer.Header().Set("X-Content-Type-Options", "nosniff")
	return r.send(text, nil, "")
}

// BeginStream sends the header of a stream, which is kept alive while pieces are awaited.
func (x *Exchange) BeginStream(pieces Stream) Stream {
	x.beginStream()
	return x.keepAlive(pieces)
}
