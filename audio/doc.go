// Package audio decodes recordings into the samples that a speech model takes: one
// channel, at one rate, from -1 to 1.
//
//	samples, err := audio.ReadFile(ctx, "talk.mp3", nil)
//
// It reads WAV, FLAC, MP3, and Ogg with Vorbis or Opus, and tells them apart by their
// content. Channels are averaged. Any other format is refused, by name if it is a common one.
//
// A file may have from 1,000 to 384,000 samples a second, and up to 8 channels (64 in WAV).
// Whatever its headers claim, decoding to the default rate takes less than 64 MiB beside
// the samples, which [Decode] holds twice for a moment.
package audio
