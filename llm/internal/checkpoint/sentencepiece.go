package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/heddle/heddle/internal/modelfile"
)

// The numbers of the fields that matter in sentencepiece_model.proto.
const (
	modelPiece, modelTrainer, modelNormalizer = 1, 2, 3
	pieceText, pieceScore, pieceType          = 1, 2, 3
	trainerAlgorithm, algorithmBPE            = 3, 2

	normalizerCharacterMap, normalizerPrefix, normalizerSqueeze = 2, 3, 4
)

func (v *vocabulary) readSentencePiece(data []byte) error {
	v.model, v.scores = "llama", make([]float32, len(v.tokens))
	v.switches["add_bos_token"], v.switches["add_space_prefix"] = true, true
	var pieces int
	var isBPE, mapsCharacters bool
	squeezesSpaces := true

	err := eachField(data, func(outer field) error {
		text, score, kind := "", float32(0), tokenNormal
		if outer.number < modelPiece || outer.number > modelNormalizer {
			return nil
		}
		err := eachField(outer.bytes, func(f field) error {
			switch [2]uint64{outer.number, f.number} {
			case [2]uint64{modelPiece, pieceText}:
				text = string(f.bytes)
			case [2]uint64{modelPiece, pieceScore}:
				score = math.Float32frombits(uint32(f.value))
			case [2]uint64{modelPiece, pieceType}:
				kind = int32(f.value)
			case [2]uint64{modelTrainer, trainerAlgorithm}:
				isBPE = f.value == algorithmBPE
			case [2]uint64{modelNormalizer, normalizerCharacterMap}:
				mapsCharacters = len(f.bytes) > 0
			case [2]uint64{modelNormalizer, normalizerPrefix}:
				v.switches["add_space_prefix"] = f.value != 0
			case [2]uint64{modelNormalizer, normalizerSqueeze}:
				squeezesSpaces = f.value != 0
			}
			return nil
		})
		if err != nil || outer.number != modelPiece {
			return err
		}
		if kind < tokenNormal || kind > tokenByte {
			return errMalformed
		}
		if err := v.put(pieces, text, kind); err != nil {
			return err
		}
		v.scores[pieces] = score
		pieces++
		return nil
	})
	switch {
	case pieces == 0:
		return fmt.Errorf("not a SentencePiece model: %s", modelfile.Describe(data[:min(len(data), modelfile.Prefix)]))
	case err != nil:
		return err
	case !isBPE:
		return errors.New("only SentencePiece's BPE models are supported")
	case mapsCharacters || squeezesSpaces:
		return errors.New("a SentencePiece model that normalizes text is not supported")
	}
	return nil
}

// A field of a protocol buffer has a value or bytes.
type field struct {
	number, value uint64
	bytes         []byte
}

var errMalformed = errors.New("it is damaged or cut short")

func eachField(message []byte, visit func(field) error) error {
	const varint, fixed64, delimited, fixed32 = 0, 1, 2, 5
	for len(message) > 0 {
		tag, n := binary.Uvarint(message)
		if n <= 0 {
			return errMalformed
		}
		f, rest := field{number: tag >> 3}, message[n:]
		switch wire := tag & 7; {
		case wire == varint || wire == delimited:
			if f.value, n = binary.Uvarint(rest); n <= 0 {
				return errMalformed
			}
			if wire == delimited {
				if f.value > uint64(len(rest)-n) {
					return errMalformed
				}
				f.bytes = rest[n:][:f.value]
				n += len(f.bytes)
			}
		case wire == fixed32 && len(rest) >= 4:
			f.value, n = uint64(binary.LittleEndian.Uint32(rest)), 4
		case wire == fixed64 && len(rest) >= 8:
			f.value, n = binary.LittleEndian.Uint64(rest), 8
		default:
			return errMalformed
		}
		if err := visit(f); err != nil {
			return err
		}
		message = rest[n:]
	}
	return nil
}
