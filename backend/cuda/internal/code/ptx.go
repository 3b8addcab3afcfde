package code

import (
	"bytes"
	"encoding/binary"
	"errors"
	"regexp"
	"strconv"
)

// PTX numbers its registers and labels in sequence, so that an unrolled loop never repeats
// itself. It compresses to half the size with each number counted from the newest of its kind.
//
// Such a number is one of these bytes, which no text has, and a varint.
const newNumber, recentNumber = 1, 2

// recent is how far from the newest a number is still counted from it. Older ones
// belong to values that live long, and so repeat as they are.
const recent = 64

var numbered = regexp.MustCompile(`[%$]\w*[A-Za-z_][1-9]\d{0,8}\b`)

// Relative returns PTX in the form that an [Image] holds.
func Relative(ptx []byte) (relative []byte) {
	newest := map[string]int64{}
	for kernel := range bytes.SplitAfterSeq(ptx, []byte(".entry")) {
		seen := map[string]bool{}
		relative = append(relative, numbered.ReplaceAllFunc(kernel, func(name []byte) []byte {
			kind := string(bytes.TrimRight(name, "0123456789"))
			number, _ := strconv.ParseInt(string(name[len(kind):]), 10, 64) // the pattern admits no other
			mark, distance := byte(recentNumber), number-newest[kind]
			if !seen[string(name)] {
				mark, seen[string(name)], newest[kind] = newNumber, true, number
			} else if max(distance, -distance) > recent {
				return name
			}
			return binary.AppendVarint(append([]byte(kind), mark), distance)
		})...)
	}
	return relative
}

// absolute undoes Relative.
func absolute(relative []byte) (ptx []byte, err error) {
	newest := map[string]int64{}
	for {
		at := bytes.IndexAny(relative, string([]byte{newNumber, recentNumber}))
		if at < 0 {
			return append(ptx, relative...), nil
		}
		start := bytes.LastIndexAny(relative[:at], "%$")
		distance, size := binary.Varint(relative[at+1:])
		if start < 0 || size <= 0 {
			return nil, errors.New("its PTX is damaged")
		}
		number := newest[string(relative[start:at])] + distance
		if relative[at] == newNumber {
			newest[string(relative[start:at])] = number
		}
		ptx, relative = strconv.AppendInt(append(ptx, relative[:at]...), number, 10), relative[at+1+size:]
	}
}
