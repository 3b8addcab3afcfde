package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/tokenizer"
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
		text, score, kind := "", float32(0), int32(tokenizer.Normal)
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
		if kind < tokenizer.Normal || kind > tokenizer.Byte {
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
	for len(message) > 0 {
		number, wire, size := protowire.ConsumeField(message)
		if size < 0 {
			return errMalformed
		}
		_, _, tag := protowire.ConsumeTag(message)
		f := field{number: uint64(number)}
		switch value := message[tag:size]; wire {
		case protowire.VarintType:
			f.value, _ = protowire.ConsumeVarint(value)
		case protowire.Fixed32Type:
			f.value = uint64(binary.LittleEndian.Uint32(value))
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(value)
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}
