package testenv

import (
	"encoding/binary"
	"math"
	"os"
	"testing"
)

// Recordings returns the folder in which Debian's pocketsphinx-testdata has people's speech, some of it from LibriVox.
func Recordings(t testing.TB) string {
	t.Helper()
	const folder = "/usr/share/pocketsphinx/test/data"
	if _, err := os.Stat(folder); err != nil {
		Missing(t, "pocketsphinx-testdata is not installed")
	}
	return folder
}

// Hum returns a WAV file of a rising tone, as a program that cannot seek writes it.
func Hum(seconds float64) []byte {
	const rate = 16000
	file := []byte("RIFF\xff\xff\xff\xffWAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x80\x3e\x00\x00\x00\x7d\x00\x00\x02\x00\x10\x00data\xff\xff\xff\xff")
	for i := range int(seconds * rate) {
		t := float64(i) / rate
		file = binary.LittleEndian.AppendUint16(file, uint16(int16(9000*math.Sin(2*math.Pi*(100+300*t)*t))))
	}
	return file
}
