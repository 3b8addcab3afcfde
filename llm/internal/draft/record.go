package draft

// A kind is a class of drafts that stand about equally often.
type kind int

const (
	forced   kind = iota // by a constraint
	spacing              // likewise, but for white space
	disputed             // by matches of the same length
	matched              // the first of matchKinds, by the length of the match
	modelled = matched + matchKinds
	anyModel = modelled + modelKinds // the sum of the kinds from modelled on
	kinds    = anyModel + 1

	matchKinds = 6
	modelKinds = 5 // by the probability that the model gives its draft
)

// usual is the share of each kind's drafts that stand, given that those before them did.
var usual = [kinds]float64{
	forced: 0.9, spacing: 0.6, disputed: 0.1,
	matched: 0.2, 0.4, 0.6, 0.8, 0.92, 0.97, // of 1, 2, up to 4, 8 and 16, and more tokens
	modelled: 0.15, 0.35, 0.55, 0.72, 0.95, // by fifths
	anyModel: 0.7,
}

const (
	// usualWeight is the number of drafts that the usual share counts for.
	usualWeight = 6
	// memory is the part of a record that outlasts a step. Trying a model again takes a
	// pass, so its sum fades mostly with its own drafts, and only slowly with steps.
	memory, modelMemory = 0.985, 0.997
)

// A record counts a stream's recent drafts of each kind, and those of them that stood.
type record [kinds]tally

type tally struct{ drafts, stood float64 }

func (t *tally) fade(part float64) { t.drafts, t.stood = t.drafts*part, t.stood*part }

func (r *record) add(k kind, stood bool) {
	if r[k].drafts++; stood {
		r[k].stood++
	}
	if modelled <= k && k < anyModel {
		r[anyModel].fade(memory)
		r.add(anyModel, stood)
	}
}

// fade moves each chance back towards the usual one, so a drafter that failed is tried again.
func (r *record) fade() {
	for k := range anyModel {
		r[k].fade(memory)
	}
	r[anyModel].fade(modelMemory)
}

func (r *record) chance(k kind) float64 {
	return (r[k].stood + usualWeight*usual[k]) / (r[k].drafts + usualWeight)
}
