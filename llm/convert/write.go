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
	"runtime"
	"sync"
	"sync/atomic"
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

// write stores image under a temporary name, and renames it when it is safely on disk.
func write(ctx context.Context, out string, image *io.SectionReader, o Options) error {
	file, err := os.OpenFile(out+"."+rand.Text()[:8]+".partial", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return fmt.Errorf("create %s: %w", out, errors.Unwrap(err))
	}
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
