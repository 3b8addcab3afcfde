// Subtitles writes an SRT file beside each recording. They are transcribed at once, and so share the model's steps.
//
//	go run ./examples/subtitles whisper.gguf talk.mp3 interview.ogg
package main

import (
	"bytes"
	"context"
	"errors"
	"log"
	"os"
	"sync"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/transcript"
)

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: subtitles MODEL.gguf RECORDING...")
	}
	model, err := llm.Open(context.Background(), os.Args[1], nil)
	if err == nil {
		err = errors.Join(subtitleAll(context.Background(), model, os.Args[2:]), model.Close())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func subtitleAll(ctx context.Context, model *llm.Model, paths []string) error {
	var calls sync.WaitGroup
	errs, turns := make([]error, len(paths)), make(chan bool, model.Info().Parallel)
	for i, path := range paths {
		turns <- true // so that only a few recordings are in memory
		calls.Go(func() {
			errs[i] = subtitle(ctx, model, path)
			<-turns
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

func subtitle(ctx context.Context, model *llm.Model, path string) error {
	samples, err := audio.ReadFile(ctx, path, nil)
	if err != nil {
		return err
	}
	var srt bytes.Buffer
	if err := transcript.Write(&srt, transcript.SRT, model.Transcribe(ctx, samples, nil)); err != nil {
		return err
	}
	return os.WriteFile(path+".srt", srt.Bytes(), 0o666)
}
