package code

import (
	"bytes"
	"testing"
)

func FuzzRelativeNumbersAreUndone(f *testing.F) {
	f.Add([]byte(".entry a { .reg .b32 %r<900>; mov.u32 %r1, %tid.x; add.s32 %r200, %r1, %r1;\n" +
		"$L__BB0_2: @%p1 bra $L__BB0_2; add.s64 %rd7, %r199, %r200; } .entry b { %r1 %r01 %r0 %r12345678901 }"))
	f.Add([]byte("%r\x01"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if bytes.IndexByte(text, newNumber) >= 0 || bytes.IndexByte(text, recentNumber) >= 0 {
			_, _ = absolute(text) // it is no PTX, and must only not panic
			return
		}
		if got, err := absolute(Relative(text)); err != nil || !bytes.Equal(got, text) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestUnrolledCodeRepeats(t *testing.T) {
	lines := bytes.Split(Relative([]byte("%r1 %r2;%r3 %r2;%r4 %r3;%r5 %r4")), []byte(";"))
	if !bytes.Equal(lines[1], lines[2]) || !bytes.Equal(lines[2], lines[3]) {
		t.Errorf("got %q", lines)
	}
}
