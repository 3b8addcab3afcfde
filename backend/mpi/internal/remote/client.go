package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/mpi/internal/link"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/view"
)

// A Client is rank 0's end of the job.
type Client struct {
	link    link.Link
	size    int
	timeout time.Duration

	catalog catalog
	greeted int           // ranks up to this one answer at once
	objects atomic.Int64  // the latest number
	tags    chan int      // that are free
	closing chan struct{} // closed when Close begins
	pingers sync.WaitGroup
}

// NewClient returns the client of a job with size ranks. A rank that does not
// answer within timeout fails the link.
func NewClient(l link.Link, size int, timeout time.Duration) *Client {
	c := &Client{link: l, size: size, timeout: timeout, tags: make(chan int, link.MaxTag), closing: make(chan struct{})}
	for tag := commandTag + 1; tag <= link.MaxTag; tag++ {
		c.tags <- tag
	}
	return c
}

// Devices waits for the other ranks, and returns a device for each rank. Call it once.
func (c *Client) Devices(ctx context.Context, local backend.Device, file *gguf.File) ([]backend.Device, error) {
	defer context.AfterFunc(ctx, func() { c.link.Fail(context.Cause(ctx)) })()
	own, err := fingerprint(file)
	if err != nil {
		return nil, err
	}
	c.catalog = newCatalog(file)
	devices := []backend.Device{&ownDevice{local, teamer{c}}}
	for rank := 1; rank < c.size; rank++ {
		theirs, err := c.call(rank, header{verb: greet}, nil)
		if err != nil {
			return nil, err
		}
		if !bytes.Equal(own, theirs) {
			return nil, fmt.Errorf("rank %d has another model than rank 0", rank)
		}
		c.greeted = rank
		c.pingers.Go(func() { c.watch(rank) })
		devices = append(devices, &device{teamer: teamer{c}, rank: rank})
	}
	return devices, nil
}

// watch notices a rank that has died or frozen, where the launcher does not.
func (c *Client) watch(rank int) {
	for {
		select {
		case <-c.closing:
			return
		case <-time.After(min(c.timeout/4, time.Second)):
			if c.prompt(rank, ping) != nil {
				return
			}
		}
	}
}

// prompt makes a call that a live rank answers within the client's timeout.
func (c *Client) prompt(rank int, v verb) error {
	watchdog := time.AfterFunc(c.timeout, func() { c.link.Fail(fmt.Errorf("rank %d has been silent for %v", rank, c.timeout)) })
	defer watchdog.Stop()
	_, err := c.call(rank, header{verb: v}, nil)
	return err
}

// Close makes the other ranks release their objects and stop serving. Call it once.
func (c *Client) Close() error {
	close(c.closing)
	c.pingers.Wait()
	errs := make([]error, c.size)
	var leaving sync.WaitGroup
	for rank := 1; rank < c.size; rank++ {
		leaving.Go(func() {
			if rank <= c.greeted {
				errs[rank] = c.prompt(rank, leave)
			} else {
				_, errs[rank] = c.call(rank, header{verb: leave}, nil)
			}
		})
	}
	leaving.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) closed() bool {
	select {
	case <-c.closing:
		return true
	default:
		return false
	}
}

func (c *Client) takeTag() (int, error) {
	select {
	case tag := <-c.tags:
		return tag, nil
	default:
		return 0, errors.New("too many executables are open for MPI's tags")
	}
}

// A line carries one command at a time to a rank, and reuses its memory.
type line struct {
	*Client
	rank, tag int
	message   [1]link.Message
	buffer    []byte
}

func (l *line) send(h header, payload []byte) error {
	h.tag = int64(l.tag)
	l.buffer = append(append(l.buffer[:0], make([]byte, headerBytes)...), payload...)
	view.As[header](l.buffer)[0] = h
	l.message[0] = link.Message{Rank: l.rank, Data: l.buffer}
	return l.link.Exchange(commandTag, l.message[:], nil)
}

// receive returns a result that is valid until the line's next use.
func (l *line) receive() (result []byte, err error) {
	if l.buffer, err = l.link.Receive(l.rank, l.tag, l.buffer); err != nil {
		return nil, err
	}
	result, status := l.buffer[:len(l.buffer)-1], l.buffer[len(l.buffer)-1]
	if status == succeeded {
		return result, nil
	}
	var w wireError
	if err := decode(result, &w); err != nil {
		return nil, err
	}
	return nil, w.from(l.rank)
}

// call sends a command and waits for its reply.
func (l *line) call(h header, payload []byte) (result []byte, err error) {
	if l.tag, err = l.takeTag(); err != nil {
		return nil, err
	}
	defer func() { l.tags <- l.tag }()
	if err := l.send(h, payload); err != nil {
		return nil, err
	}
	return l.receive()
}

func (c *Client) call(rank int, h header, payload []byte) ([]byte, error) {
	return (&line{Client: c, rank: rank}).call(h, payload)
}
