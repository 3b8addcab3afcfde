package hub

import (
	"cmp"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
)

// download fetches the rest of a file into a snapshot, whose lock is held.
func (c *client) download(ctx context.Context, s *snapshot, f file, earlier []*snapshot) error {
	destination := s.path(f.Path)
	if err := os.MkdirAll(filepath.Dir(destination), 0o777); err != nil {
		return err
	}
	for _, old := range earlier {
		if old.Commit != s.Commit {
			old.handOver(f, destination, s.Revisions)
		}
	}
	if s.holds(f) {
		os.Remove(destination + partialSuffix)
		return nil
	}
	if c.theirs.lend(ctx, s, f, c.Options) {
		return nil
	}
	if c.Offline || s.Partial {
		return errOffline
	}
	partial, err := os.OpenFile(destination+partialSuffix, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer partial.Close()
	t := newTransfer(f, partial, "downloading", c.Options)
	if err := t.resume(ctx); err != nil {
		return err
	}

	source := c.fileURL(s, f.Path)
	for resumed := t.have > 0; ; resumed = false {
		farthest := t.have
		err := retry(ctx, func() (advanced bool, err error) {
			for t.have < f.Size && err == nil {
				err = c.get(ctx, source, t.nextRange(), t.receive)
			}
			advanced, farthest = t.have > farthest, max(t.have, farthest)
			return advanced, err
		})
		if err != nil {
			return err
		}
		got, want := hex.EncodeToString(t.sum.Sum(nil)), f.checksum()
		if got == want {
			return publish(partial, destination)
		}
		if err := t.restart(); err != nil {
			return err
		}
		if !resumed { // otherwise the old part may be at fault
			return fmt.Errorf("the download has the checksum %s, but the hub lists %.64q", got, want)
		}
	}
}

func (c *client) fileURL(s *snapshot, name string) *url.URL {
	source := c.endpoint.JoinPath(c.repository, "resolve", url.PathEscape(cmp.Or(c.branch, s.Commit)))
	for element := range strings.SplitSeq(name, "/") {
		source = source.JoinPath(url.PathEscape(element))
	}
	return source
}

func (f file) newHash() hash.Hash {
	if f.SHA256 != "" {
		return sha256.New()
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", f.Size)
	return sum
}

// A transfer appends to a partial file, and keeps the checksum of what it has.
type transfer struct {
	file
	partial *os.File
	sum     hash.Hash
	have    int64
	report  func(done int64)
}

func newTransfer(f file, partial *os.File, verb string, opts Options) *transfer {
	task := verb + " " + path.Base(f.Path)
	return &transfer{file: f, partial: partial, sum: f.newHash(), report: func(done int64) { opts.Progress(task, done, f.Size) }}
}

// resume takes in what an earlier download left.
func (t *transfer) resume(ctx context.Context) error {
	const step = 16 << 20
	for ctx.Err() == nil {
		n, err := io.CopyN(t.sum, t.partial, step)
		t.have += n
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		t.report(min(t.have, t.Size))
	}
	return context.Cause(ctx)
}

func (t *transfer) restart() error {
	t.have, t.sum = 0, t.newHash()
	return t.partial.Truncate(0)
}

func (t *transfer) Write(p []byte) (int, error) {
	n, err := t.partial.WriteAt(p, t.have)
	t.sum.Write(p[:n])
	t.have += int64(n)
	t.report(t.have)
	return n, err
}

// longestRange is far below the 50 GB past which the hub's storage answers 400 to a request.
var longestRange int64 = 1 << 30

// nextRange returns the Range header of the next request, if it needs one.
func (t *transfer) nextRange() string {
	switch {
	case t.Size-t.have > longestRange:
		return fmt.Sprintf("bytes=%d-%d", t.have, t.have+longestRange-1)
	case t.have > 0:
		return fmt.Sprintf("bytes=%d-", t.have)
	}
	return ""
}

func (t *transfer) receive(response *http.Response) error {
	length := min(t.Size-t.have, longestRange)
	if response.StatusCode != http.StatusPartialContent { // the server sends the whole file
		length = t.Size
		if err := t.restart(); err != nil {
			return err
		}
	} else if sent := response.Header.Get("Content-Range"); !strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", t.have)) {
		return fmt.Errorf("asked for the bytes from %d on, and got %.100q", t.have, sent)
	}
	_, err := io.CopyN(t, response.Body, length)
	if errors.Is(err, io.EOF) {
		return passing{error: fmt.Errorf("the hub sent %d of %d bytes", t.have, t.Size)}
	}
	return err
}
