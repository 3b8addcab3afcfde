package step

// Audio is a window of a recording, which all the tokens of a sequence attend to.
type Audio struct {
	// Slot is the place of its keys and values, counted up to the most sequences in a
	// step. No two windows may have one slot in the same step.
	Slot int

	Features []float32 // [frames, bands]
}

// The inputs of a model that transcribes.
const (
	AudioSlot Input = "audio slot"
	AudioEnd  Input = "audio end" // the last position of the window

	// What may follow a token: a TextRule, and the timestamps from TimesFrom up to TimesTo.
	Texts     Input = "texts"
	TimesFrom Input = "times from"
	TimesTo   Input = "times to"
)

// A TextRule says which of the tokens that are not timestamps may come next.
type TextRule = int32

const (
	AnyToken    TextRule = iota // control tokens too
	TextOrEnd                   // but for the tokens that the model's authors suppress
	OpeningText                 // likewise, and neither a lone space nor the end
	EndOnly
	NoText
	TextRules // their number
)
