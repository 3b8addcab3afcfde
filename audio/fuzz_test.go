package audio_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heddle/heddle/audio"
)

// mendChecksums lets a change to an Ogg page reach the codec.
func mendChecksums(file []byte) {
	for len(file) >= 27 && string(file[:4]) == "OggS" {
		size := min(27+int(file[26]), len(file))
		for _, n := range file[27:size] {
			size += int(n)
		}
		page, sum := file[:min(size, len(file))], uint32(0)
		clear(page[22:26])
		for i := range 8 * len(page) {
			sum = sum<<1 ^ 0x04c11db7*(sum>>31^uint32(page[i/8]>>(7-i%8)&1))
		}
		binary.LittleEndian.PutUint32(page[22:], sum)
		file = file[len(page):]
	}
}

func FuzzDecode(f *testing.F) {
	for _, script := range []string{
		"cat in.wav", "sox in.wav -e float -c 3 -t wav -", "flac --no-padding in.wav -c", "oggenc -q 0 in.wav -o -",
		"lame -b 32 in.wav -", "lame -V 7 --resample 32 in.wav out; cat out", "lame --resample 8 in.wav -",
		"opusenc --padding 0 --bitrate 12 in.wav -", "opusenc --padding 0 in.wav -",
	} {
		f.Add(run(f, 24000, 0.06, script))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		file = slices.Clone(file)
		mendChecksums(file)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		samples, err := audio.Decode(t.Context(), bytes.NewReader(file), &audio.Options{MaxDuration: 2 * time.Second})
		if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 64<<20 {
			t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
		}
		// Only a library's panic may be left to the recovery.
		if err != nil && strings.Contains(err.Error(), "decoder failed") && !bytes.Contains(file, []byte("fLaC")) && !bytes.Contains(file, []byte("OpusHead")) {
			t.Error(err)
		}
		if i := slices.IndexFunc(samples, func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }); i >= 0 {
			t.Errorf("sample %d is %v", i, samples[i])
		}
	})
}
