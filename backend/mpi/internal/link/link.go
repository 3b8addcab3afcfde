// Package link is what the ranks of a job need of MPI: tagged messages, which
// arrive in order between any two ranks.
package link

// A Link is one rank's connection to the others. It is safe for concurrent use,
// with one receiver at a time for each rank and tag.
type Link interface {
	// Exchange sends and receives at once, so that two ranks can swap large
	// messages. It cuts the Data of each of in to the length that arrived.
	Exchange(tag int, out, in []Message) error

	// Receive waits for a message of any length, and reuses buffer if that is large enough.
	Receive(from, tag int, buffer []byte) ([]byte, error)

	// Fail makes every call, now and later, return the first error that it was given.
	Fail(error)
}

// A Message is bytes to or from a rank.
type Message struct {
	Rank int
	Data []byte
}

// MaxTag is the largest tag that every MPI must allow.
const MaxTag = 32767
