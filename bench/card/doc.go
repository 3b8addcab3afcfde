// Package card holds the checks that need a real NVIDIA card. Without one they skip.
//
// They are a single test binary, which can be built anywhere and carried to a
// Linux machine that has the card, and which ends with a table of what it found:
//
//	go test -c ./bench/card
//	HEDDLE_TEST_DATA=data ./card.test -heddle ./heddle
//
// Only the serving check needs the heddle binary. The card should be
// otherwise idle, since its free memory and its speed are measured. With
// -test.short, a tiny model takes the place of the large ones.
package card
