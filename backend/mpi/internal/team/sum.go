package team

import (
	"errors"

	"github.com/heddle/heddle/backend/mpi/internal/link"
	"github.com/heddle/heddle/internal/view"
)

// A Seat is a rank's place in a team.
type Seat struct {
	Ranks []int // of the members, in the order of addition
	Index int   // of this member
	Tag   int   // which only this team uses
}

// Up to wholeLimit elements, latency rules: each member sends its whole term to
// all. Beyond it, each sums one share and sends that back, which takes a second
// round but moves the same bytes however many members there are.
//
// MPI_Allreduce is not used, since it fixes no order of addition.
const wholeLimit = 32 << 10

var errOtherFailed = errors.New("another rank's part of the run failed")

type summer struct {
	Seat
	link    link.Link
	terms   [][]float32 // from each member
	out, in []link.Message
}

func newSummer(l link.Link, seat Seat, longest int) *summer {
	s := &summer{Seat: seat, link: l}
	for range seat.Ranks {
		s.terms = append(s.terms, make([]float32, max(min(longest, wholeLimit), longest/len(seat.Ranks)+1)))
	}
	return s
}

// sum replaces x, which is not empty, with the team's sum. A member that has
// failed sends empty messages instead, and so all stop at the same sum.
func (s *summer) sum(x []float32, failed bool) error {
	shared := len(x) > wholeLimit
	part := func(member int) []float32 {
		if !shared {
			return x
		}
		return x[len(x)*member/len(s.Ranks) : len(x)*(member+1)/len(s.Ranks)]
	}
	own := part(s.Index)
	err := s.exchange(func(member int) (out, in []float32) {
		if !failed {
			out = part(member)
		}
		return out, s.terms[member][:len(own)]
	})
	if err != nil || failed {
		return err
	}

	copy(s.terms[s.Index], own)
	copy(own, s.terms[0])
	for _, term := range s.terms[1:] {
		for i, v := range term[:len(own)] {
			own[i] += v
		}
	}
	if !shared {
		return nil
	}
	return s.exchange(func(member int) (out, in []float32) { return own, part(member) })
}

func (s *summer) exchange(with func(member int) (out, in []float32)) error {
	s.out, s.in = s.out[:0], s.in[:0]
	for member, rank := range s.Ranks {
		if member != s.Index {
			out, in := with(member)
			s.out = append(s.out, link.Message{Rank: rank, Data: view.Bytes(out)})
			s.in = append(s.in, link.Message{Rank: rank, Data: view.Bytes(in)})
		}
	}
	if err := s.link.Exchange(s.Tag, s.out, s.in); err != nil {
		return err
	}
	for _, m := range s.in {
		if len(m.Data) == 0 {
			return errOtherFailed
		}
	}
	return nil
}
