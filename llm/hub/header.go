package hub

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path"
	"strconv"
	"time"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/runnable"
)

// The sizes of the ranges in which a header is read. Less than the first is not worth checking.
const firstWindow, lastWindow = 256 << 10, 8 << 20

// checkHeader refuses a GGUF model that cannot run, before its weights are fetched.
func (c *client) checkHeader(ctx context.Context, p *plan) error {
	var missing int64
	for _, f := range p.files {
		if !p.holds(f) && c.theirs.find(p.snapshot, f) == "" {
			missing += f.Size
		}
	}
	if missing <= firstWindow {
		return nil
	}
	remote := &remoteFS{ctx: ctx, client: c, snapshot: p.snapshot}
	file, err := gguf.OpenFS(remote, p.files[0].Path)
	if err == nil {
		defer file.Close()
		err = runnable.Check(file)
	}
	if remote.failed { // which says nothing of the model; the download knows how to go on
		return context.Cause(ctx)
	}
	return err
}

// A remoteFS reads a snapshot's files from the hub, without keeping them.
type remoteFS struct {
	ctx      context.Context
	client   *client
	snapshot *snapshot
	failed   bool
}

func (r *remoteFS) Open(name string) (fs.File, error) {
	f, ok := r.snapshot.find(name)
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	if r.snapshot.holds(f) {
		return os.Open(r.snapshot.path(name))
	}
	remote := &remoteFile{fsys: r, entry: f}
	return openFile{io.NewSectionReader(remote, 0, f.Size), name}, nil
}

type remoteFile struct {
	fsys  *remoteFS
	entry file

	window []byte // the bytes that were fetched last
	start  int64
}

func (f *remoteFile) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) && err == nil {
		if at := offset + int64(n) - f.start; 0 <= at && at < int64(len(f.window)) {
			n += copy(p[n:], f.window[at:])
		} else if err = f.fetch(offset + int64(n)); err != nil {
			f.fsys.failed = true
		}
	}
	return n, err
}

func (f *remoteFile) fetch(start int64) error {
	c := f.fsys.client
	window := make([]byte, min(int64(max(2*len(f.window), firstWindow)), lastWindow, f.entry.Size-start))
	span := strconv.FormatInt(start, 10) + "-" + strconv.FormatInt(start+int64(len(window))-1, 10)
	err := c.get(f.fsys.ctx, c.fileURL(f.fsys.snapshot, f.entry.Path), "bytes="+span, func(response *http.Response) error {
		if response.StatusCode != http.StatusPartialContent { // the server sends the whole file
			if start > 4*lastWindow {
				return errors.ErrUnsupported
			}
			if _, err := io.CopyN(io.Discard, response.Body, start); err != nil {
				return err
			}
		}
		_, err := io.ReadFull(response.Body, window)
		return err
	})
	if err == nil {
		f.window, f.start = window, start
	}
	return err
}

// An openFile is both the fs.File and the fs.FileInfo of a remote file.
type openFile struct {
	*io.SectionReader
	name string
}

func (f openFile) Stat() (fs.FileInfo, error) { return f, nil }
func (f openFile) Name() string               { return path.Base(f.name) }
func (openFile) Close() error                 { return nil }
func (openFile) Mode() fs.FileMode            { return 0o444 }
func (openFile) ModTime() time.Time           { return time.Time{} }
func (openFile) IsDir() bool                  { return false }
func (openFile) Sys() any                     { return nil }
