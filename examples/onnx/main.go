// Onnx speaks with a Piper voice, which is an ONNX model with a JSON file beside it.
// It reads phonemes in the IPA, and writes a WAV file.
//
//	hf download rhasspy/piper-voices --include '*/en_US-ljspeech-medium.onnx*' --local-dir voices
//	espeak-ng -q -v en-us --ipa 'Hello from Go.' |
//		go run ./examples/onnx voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx > hello.wav
package main

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/tensor"
)

func main() {
	phonemes, err := io.ReadAll(os.Stdin)
	if err != nil || len(os.Args) != 2 {
		log.Fatal("usage: onnx VOICE.onnx < PHONEMES > OUT.wav")
	}
	if err := speak(context.Background(), os.Stdout, os.Args[1], string(phonemes)); err != nil {
		log.Fatal(err)
	}
}

func speak(ctx context.Context, w io.Writer, path, phonemes string) error {
	var voice struct {
		IDs   map[string][]int64 `json:"phoneme_id_map"`
		Audio struct {
			Rate uint32 `json:"sample_rate"`
		}
	}
	if config, err := os.ReadFile(path + ".json"); err != nil {
		return err
	} else if err := json.Unmarshal(config, &voice); err != nil {
		return err
	}
	var ids []int64
	for _, phoneme := range "^" + strings.Join(strings.Fields(phonemes), " ") {
		if voice.IDs[string(phoneme)] == nil {
			return fmt.Errorf("the voice has no phoneme %q", phoneme)
		}
		ids = slices.Concat(ids, voice.IDs[string(phoneme)], voice.IDs["_"])
	}
	ids = append(ids, voice.IDs["$"]...)

	m, err := onnx.Open(ctx, path, nil)
	if err != nil {
		return err
	}
	defer m.Close()
	input, err1 := tensor.New(ids, 1, len(ids))
	length, err2 := tensor.New([]int64{int64(len(ids))}, 1)
	scales, err3 := tensor.New([]float32{0.667, 1, 0.8}, 3) // of the noise, the durations and their noise
	outputs, err := m.Run(ctx, map[string]*tensor.Tensor{"input": input, "input_lengths": length, "scales": scales})
	if err = errors.Join(err1, err2, err3, err); err != nil {
		return err
	}

	samples, rate := outputs["output"].Bytes(), voice.Audio.Rate // one channel of F32
	for _, field := range []any{
		[]byte("RIFF"), uint32(36 + len(samples)), []byte("WAVEfmt "), uint32(16), []uint16{3, 1}, []uint32{rate, 4 * rate}, []uint16{4, 32},
		[]byte("data"), uint32(len(samples)), samples,
	} {
		err = errors.Join(err, binary.Write(w, binary.LittleEndian, field))
	}
	return err
}
