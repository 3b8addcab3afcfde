package cuda

import (
	"errors"
	"fmt"
	"strings"

	"github.com/heddle/heddle/backend/internal/gpu/driver"
)

// name returns the name of the device on a card, such as "cuda:0/2of7".
func (o *Options) name(card string) string {
	if o.Share == 0 && o.Shares == 0 {
		return "cuda:" + card
	}
	return fmt.Sprintf("cuda:%s/%dof%d", card, o.Share, o.Shares)
}

// find returns the card that the options ask for, with its index.
func find(cuda *driver.Driver, o *Options) (index int, card driver.Card, err error) {
	count, err := cuda.Cards()
	if err != nil {
		return 0, card, err
	}
	matches, mig := 0, false
	for i := range count {
		c, err := cuda.Card(i)
		if err != nil {
			return 0, card, err
		}
		if o.UUID == "" && i == o.Index || o.UUID != "" && strings.HasPrefix(strings.ToLower(c.UUID), strings.ToLower(o.UUID)) {
			index, card = i, c
			matches++
		}
		mig = mig || c.MIG()
	}
	switch {
	case matches > 1:
		err = fmt.Errorf("the UUIDs of %d cards begin so", matches)
	case matches == 0 && mig:
		err = errors.New("there is no such card: the driver lets a process see only one MIG instance of a card, or one in all; " +
			"start a process for each, with its UUID in CUDA_VISIBLE_DEVICES, or join them with --mpi")
	case matches == 0:
		err = fmt.Errorf("there is no such card: the process sees %d", count)
	}
	return index, card, err
}
