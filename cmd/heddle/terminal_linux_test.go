package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A pty is the user's side of a pseudo-terminal.
type pty struct {
	t      *testing.T
	master *os.File
	unread string
}

func openPTY(t *testing.T) (*pty, *os.File) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	master := os.NewFile(uintptr(fd), "ptmx")
	t.Cleanup(func() { master.Close() })
	n, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	if err != nil || unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0) != nil {
		t.Fatal("the pseudo-terminal cannot be unlocked")
	}
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { slave.Close() })
	return &pty{t: t, master: master}, slave
}

// press types keys, and returns what is shown before want.
func (p *pty) press(keys, want string) (shown string) {
	p.t.Helper()
	go io.WriteString(p.master, keys) // the echo of many keys fills the terminal's buffer
	p.master.SetReadDeadline(time.Now().Add(time.Minute))
	for buffer := make([]byte, 1<<16); !strings.Contains(p.unread, want); {
		n, err := p.master.Read(buffer)
		if p.unread += string(buffer[:n]); err != nil {
			p.t.Fatalf("after %.80q, waiting for %q: %v; got %.500q", keys, want, err, p.unread)
		}
	}
	shown, p.unread, _ = strings.Cut(p.unread, want)
	return shown
}

func TestChatInATerminal(t *testing.T) {
	// The template fails at "show", with the user's turns so far as its message.
	template := filepath.Join(t.TempDir(), "template")
	err := os.WriteFile(template, []byte(`{% set said = messages | selectattr("role", "equalto", "user") | map(attribute="content") | list %}
		{%- if said[-1] == "show" %}{{ raise_exception(said | tojson) }}{% endif %}{{ said | join }}`), 0o666)
	if err != nil {
		t.Fatal(err)
	}
	start := func(schema string) (*pty, *os.File, chan int) {
		p, slave := openPTY(t)
		status := make(chan int, 1)
		go func() {
			status <- execute(t.Context(), console{slave, slave, slave},
				[]string{"run", "-m", tinyModel, "-c", "4096", "--chat-template-file", template, "--json-schema", schema})
		}()
		p.press("", "\x1b[?2004h")
		p.press("", "> ")
		return p, slave, status
	}

	p, slave, status := start(`{"const": 7}`)
	const answered = "7\r\n> "
	p.press("forget me\r", answered)
	p.press("/clear\r", "forgotten")
	p.press("ac\x1b[Db\r", answered)
	p.press("\x1b[Ad\r", answered)
	p.press("typo\x03"+pasteStart+"one\r\ntwo\r\tthree"+pasteEnd+"!\r", answered)
	if shown := p.press(strings.Repeat("8", 5000)+"\r", "too long"); strings.Count(shown, "8") < 5000 {
		t.Error("keys of a long line were dropped")
	}
	p.press("show\r", `["abc", "abcd", "one\ntwo\n\tthree!", "show"]`)
	if settings, err := unix.IoctlGetTermios(int(slave.Fd()), unix.TCGETS); <-status != 1 || err != nil || settings.Lflag&unix.ECHO == 0 {
		t.Error("a failure did not end the chat and restore the terminal")
	}

	p, _, status = start(`{"type": "array", "items": {"const": 7}, "minItems": 1500}`)
	for _, question := range []string{"a\r", "b\r"} {
		p.press(question, "7")
		p.press(ctrlC, "[stopped]\r\n> ")
	}
	if p.press("/bye\r", "\x1b[?2004l"); <-status != 0 {
		t.Error("/bye is a failure")
	}
}
