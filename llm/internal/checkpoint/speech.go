package checkpoint

import (
	"cmp"
	"fmt"

	"github.com/heddle/heddle/llm/internal/model"
)

// describeSpeech writes the rules that Whisper decodes by, and refuses another spectrogram than its own.
func (m *Model) describeSpeech() error {
	if !m.config.Speech {
		return nil
	}
	// Checkpoints that do not say are multilingual unless they have GPT-2's text tokens.
	const englishVocabulary = 51864
	rules := struct {
		Multilingual    bool    `json:"is_multilingual"`
		LatestStart     *int    `json:"max_initial_timestamp_index"`
		Suppressed      []int32 `json:"suppress_tokens"`
		SuppressedFirst []int32 `json:"begin_suppress_tokens"`
	}{Multilingual: m.config.Vocabulary != englishVocabulary}
	type spectrogram struct {
		Rate int `json:"sampling_rate"`
		Size int `json:"n_fft"`
		Hop  int `json:"hop_length"`
	}
	want := spectrogram{model.SampleRate, model.FrameSize, model.FrameHop}
	got := want
	err := cmp.Or(
		readOptional(m.folder, "config.json", &rules),
		readOptional(m.folder, "generation_config.json", &rules),
		readOptional(m.folder, "preprocessor_config.json", &got),
	)
	if err != nil {
		return err
	} else if got != want {
		return fmt.Errorf("preprocessor_config.json: sampling_rate, n_fft and hop_length must be %v, not %v", want, got)
	}
	m.config.Set("multilingual", rules.Multilingual)
	m.config.Set("suppress_tokens", append([]int32{}, rules.Suppressed...))
	m.config.Set("begin_suppress_tokens", append([]int32{}, rules.SuppressedFirst...))
	if rules.LatestStart != nil {
		m.config.Set("max_initial_timestamp_index", *rules.LatestStart)
	}
	return nil
}
