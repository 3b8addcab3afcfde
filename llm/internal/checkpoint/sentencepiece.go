package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/limit"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// The numbers of the fields that matter in sentencepiece_model.proto.
const (
	modelPiece, modelTrainer, modelNormalizer        = 1, 2, 3
	pieceText, pieceScore, pieceType                 = 1, 2, 3
	trainerAlgorithm, algorithmUnigram, algorithmBPE = 3, 1, 2

	normalizerCharacterMap, normalizerPrefix, normalizerSqueeze = 2, 3, 4
)

// A sentencePieceModel is what matters in a file of SentencePiece.
type sentencePieceModel struct {
	pieces                 []piece
	algorithm              uint64
	characters             []byte
	prefix, squeezesSpaces bool
}

type piece struct {
	text  string
	score float32
	kind  int32
}

func parseSentencePiece(data []byte) (*sentencePieceModel, error) {
	m := &sentencePieceModel{algorithm: algorithmUnigram, prefix: true, squeezesSpaces: true}
	err := eachField(data, func(outer field) error {
		p := piece{kind: tokenizer.Normal}
		if outer.number < modelPiece || outer.number > modelNormalizer {
			return nil
		}
		err := eachField(outer.bytes, func(f field) error {
			switch [2]uint64{outer.number, f.number} {
			case [2]uint64{modelPiece, pieceText}:
				p.text = string(f.bytes)
			case [2]uint64{modelPiece, pieceScore}:
				p.score = math.Float32frombits(uint32(f.value))
			case [2]uint64{modelPiece, pieceType}:
				p.kind = int32(f.value)
			case [2]uint64{modelTrainer, trainerAlgorithm}:
				m.algorithm = f.value
			case [2]uint64{modelNormalizer, normalizerCharacterMap}:
				m.characters = f.bytes
			case [2]uint64{modelNormalizer, normalizerPrefix}:
				m.prefix = f.value != 0
			case [2]uint64{modelNormalizer, normalizerSqueeze}:
				m.squeezesSpaces = f.value != 0
			}
			return nil
		})
		if err != nil || outer.number != modelPiece {
			return err
		}
		if p.kind < tokenizer.Normal || p.kind > tokenizer.Byte || len(m.pieces) == limit.Vocabulary {
			return errMalformed
		}
		m.pieces = append(m.pieces, p)
		return nil
	})
	if len(m.pieces) == 0 {
		return nil, fmt.Errorf("not a SentencePiece model: %s", modelfile.Describe(data[:min(len(data), modelfile.Prefix)]))
	}
	return m, err
}

func (v *vocabulary) readSentencePiece(data []byte) error {
	m, err := parseSentencePiece(data)
	switch {
	case err != nil:
		return err
	case m.algorithm != algorithmBPE:
		return errors.New("only SentencePiece's BPE models are supported")
	case len(m.characters) > 0 || m.squeezesSpaces:
		return errors.New("a SentencePiece model that normalizes text is not supported")
	}
	v.model, v.switches["add_bos_token"], v.switches["add_space_prefix"] = "llama", true, m.prefix
	return v.putPieces(m.pieces)
}

func (v *vocabulary) putPieces(pieces []piece) error {
	v.scores = make([]float32, len(v.tokens))
	for id, p := range pieces {
		if err := v.put(id, p.text, p.kind); err != nil {
			return err
		}
		v.scores[id] = p.score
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
