package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

const (
	ctrlC                = "\x03"
	clearLine            = "\x05\x15" // Ctrl-E and Ctrl-U
	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"

	// The editor has one line, so it shows pasted line ends and tabs as these symbols.
	pastedNewline, pastedTab = "␤", "␉"
)

// A terminal edits lines, with a history. It is in raw mode until it is closed, so
// Ctrl-C is a key and no signal, and what is typed during a reply waits unseen.
type terminal struct {
	ctx    context.Context
	editor *term.Terminal
	screen int // its descriptor
	close  func()

	keys    chan string // closed when the input ends
	pending string      // the part of a key that the editor has not read
	stop    atomic.Pointer[context.CancelFunc]
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// openTerminal needs a console whose streams are terminals.
func openTerminal(ctx context.Context, con console) (*terminal, error) {
	keyboard := int(con.in.(*os.File).Fd())
	saved, err := term.MakeRaw(keyboard)
	if err != nil {
		return nil, err
	}
	t := &terminal{ctx: ctx, screen: int(con.out.(*os.File).Fd()), keys: make(chan string, 1<<16)}
	t.editor = term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{t, con.out}, "> ")
	t.editor.AutoCompleteCallback = keepLongLines
	t.editor.SetBracketedPasteMode(true)
	t.close = func() {
		t.editor.SetBracketedPasteMode(false)
		_ = term.Restore(keyboard, saved) // the terminal may be gone
	}
	go t.listen(bufio.NewReader(con.in))
	return t, nil
}

// keepLongLines inserts the key that the editor would drop, at the one length where it does.
func keepLongLines(line string, at int, key rune) (string, int, bool) {
	const editorLimit = 4096
	if len(line) < editorLimit || utf8.RuneCountInString(line) != editorLimit || !unicode.IsPrint(key) {
		return "", 0, false
	}
	return line[:at] + string(key) + line[at:], at + utf8.RuneLen(key), true
}

// listen passes keys on to the editor, which by itself would end at Ctrl-C, and
// end the line at a pasted line end.
func (t *terminal) listen(input *bufio.Reader) {
	defer close(t.keys)
	var recent, previous string
	for pasting := false; ; {
		r, _, err := input.ReadRune()
		if err != nil {
			return
		}
		key := string(r)
		recent = recent[max(len(recent)+1-len(pasteStart), 0):] + key
		switch stop := t.stop.Load(); {
		case recent == pasteStart || recent == pasteEnd:
			pasting = recent == pasteStart
		case pasting && key == "\n" && previous == "\r", r == utf8.RuneError:
			key = ""
		case pasting && (key == "\r" || key == "\n"):
			key = pastedNewline
		case pasting && key == "\t":
			key = pastedTab
		case !pasting && key == ctrlC && stop != nil:
			(*stop)()
			key = ""
		case !pasting && key == ctrlC:
			key = clearLine
		}
		previous = string(r)
		t.keys <- key
	}
}

// Read gives the editor its keys.
func (t *terminal) Read(p []byte) (int, error) {
	for t.pending == "" {
		select {
		case <-t.ctx.Done():
			return 0, t.ctx.Err()
		case key, ok := <-t.keys:
			if t.pending = key; !ok {
				return 0, io.EOF
			}
		}
	}
	n := copy(p, t.pending)
	t.pending = t.pending[n:]
	return n, nil
}

// Write prints text with its control characters escaped.
func (t *terminal) Write(p []byte) (int, error) {
	_, err := io.WriteString(t.editor, harmless(string(p)))
	return len(p), err
}

func (t *terminal) readLine() (string, error) {
	if width, height, err := term.GetSize(t.screen); err == nil && width > 0 {
		_ = t.editor.SetSize(width, height) // ReadLine meets any error again
	}
	line, err := t.editor.ReadLine()
	if err == term.ErrPasteIndicator {
		err = nil
	}
	return strings.NewReplacer(pastedNewline, "\n", pastedTab, "\t").Replace(line), err
}

// interruptible returns a context that Ctrl-C ends, until done is called.
func (t *terminal) interruptible() (ctx context.Context, done func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	t.stop.Store(&cancel)
	return ctx, func() {
		t.stop.Store(nil)
		cancel()
	}
}
