package main

import (
	"fmt"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// A progress shows one task at a time on standard error: as a bar on a
// terminal, and elsewhere as one line when the task starts.
type progress struct {
	con   console
	task  string
	total int64
	bar   *progressbar.ProgressBar
}

func (p *progress) show(task string, done, total int64) {
	const worthShowing = 8 << 20
	if total < worthShowing {
		return
	}
	if task != p.task || total != p.total {
		p.close()
		p.task, p.total = task, total
		if !isCharacterDevice(p.con.err) {
			fmt.Fprintf(p.con.err, "%s (%d MB)\n", printable(task), total/1e6)
			return
		}
		p.bar = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(p.con.err),
			progressbar.OptionSetDescription(printable(task)),
			progressbar.OptionShowBytes(true),
			progressbar.OptionShowCount(),
			progressbar.OptionSetWidth(20),
			progressbar.OptionThrottle(100*time.Millisecond),
			progressbar.OptionClearOnFinish())
	}
	if p.bar != nil {
		_ = p.bar.Set64(done) // a bar that cannot be drawn stops nothing
	}
}

func (p *progress) close() {
	if p.bar != nil {
		_ = p.bar.Finish()
		p.bar = nil
	}
}

func isCharacterDevice(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
