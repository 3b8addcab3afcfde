package convert

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/heddle/heddle/internal/filelock"
)

// protect returns fsys without the file at out, so that a conversion cannot
// replace anything that it reads.
func protect(fsys fs.FS, out string) (fs.FS, error) {
	info, err := os.Stat(out)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fsys, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("the output, %s, is not a regular file", out)
	}
	return protected{fsys, info}, nil
}

type protected struct {
	fsys fs.FS
	out  fs.FileInfo
}

func (p protected) Open(name string) (fs.File, error) {
	file, err := p.fsys.Open(name)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err == nil && os.SameFile(info, p.out) {
		file.Close()
		return nil, fmt.Errorf("the output would replace its own source, %s", name)
	}
	return file, nil
}

// partialPattern matches what follows the output's name while it is written.
var partialPattern = regexp.MustCompile(`^\.[A-Z2-7]{8}\.partial$`)

// sweep removes the partial files of out whose writers were killed. It does what it
// can, since the conversion may succeed anyway.
func sweep(out string) {
	entries, _ := os.ReadDir(filepath.Dir(out))
	for _, entry := range entries {
		suffix, ok := strings.CutPrefix(entry.Name(), filepath.Base(out))
		if ok && partialPattern.MatchString(suffix) && entry.Type().IsRegular() && isAbandoned(out+suffix) {
			os.Remove(out + suffix)
		}
	}
}

func isAbandoned(partial string) bool {
	file, err := os.OpenFile(partial, os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() == 0 { // it may be about to be locked
		return false
	}
	locked, _ := filelock.Try(file)
	return locked
}

// replaceable describes the file at out, if there is one. It must be a GGUF file or empty.
func replaceable(out string) (fs.FileInfo, error) {
	file, err := os.Open(out)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	const magic = "GGUF"
	if start, err := io.ReadAll(io.LimitReader(file, int64(len(magic)))); err != nil || len(start) > 0 && string(start) != magic {
		return nil, cmp.Or(err, fmt.Errorf("the output, %s, exists and is not a GGUF file, so it is not replaced", out))
	}
	return file.Stat()
}

// write stores image under a temporary name, and renames it when it is safely on disk.
func write(ctx context.Context, out string, image *io.SectionReader, o Options) error {
	old, err := replaceable(out)
	if err != nil {
		return err
	}
	sweep(out)
	mode := fs.FileMode(0o666)
	if old != nil {
		mode = old.Mode().Perm()
	}
	file, err := os.OpenFile(out+"."+rand.Text()[:8]+".partial", os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("create %s: %w", out, errors.Unwrap(err))
	}
	if old != nil {
		_ = file.Chmod(mode) // the umask may have narrowed it; some file systems have no modes
	}
	_, _ = filelock.Try(file) // where there are no locks, nothing is swept either
	if err = copyConcurrently(ctx, file, image, o); err == nil {
		err = file.Sync()
	}
	if err = cmp.Or(err, file.Close()); err == nil {
		err = os.Rename(file.Name(), out)
	}
	if err != nil {
		os.Remove(file.Name())
	}
	return err
}

// chunkBytes is the unit of work: about a tenth of a second at the slowest type.
const chunkBytes = 512 << 10

func copyConcurrently(ctx context.Context, dst io.WriterAt, src *io.SectionReader, o Options) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var (
		workers sync.WaitGroup
		claimed atomic.Int64
		report  sync.Mutex
		done    int64
	)
	threads := o.Threads
	if threads <= 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	for range min(int64(threads), src.Size()/chunkBytes+1) {
		workers.Go(func() {
			buffer := make([]byte, chunkBytes)
			for ctx.Err() == nil {
				offset := claimed.Add(chunkBytes) - chunkBytes
				if offset >= src.Size() {
					return
				}
				chunk := buffer[:min(chunkBytes, src.Size()-offset)]
				_, err := src.ReadAt(chunk, offset)
				if err == nil {
					_, err = dst.WriteAt(chunk, offset)
				}
				if err != nil {
					stop(err)
				} else if o.Progress != nil {
					report.Lock()
					done += int64(len(chunk))
					o.Progress(done, src.Size())
					report.Unlock()
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}
