package llm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/internal/step"
)

// An attachment is a model's projector with its open file, or else why it has none.
type attachment struct {
	*projector.Projector
	file   *gguf.File
	absent error
}

// closeFile is for when the projector is loaded, or will not be.
func (a attachment) closeFile() {
	if a.file != nil {
		a.file.Close()
	}
}

// attach opens the projector that the options name or that lies beside a model's file,
// and tells the model of it. One that was not named is no reason to refuse the model.
func (o *Options) attach(file *gguf.File, m *model.Model) (a attachment, err error) {
	switch named := o.Projector != ""; {
	case named && o.TextOnly:
		return a, errors.New("a projector is named, but the model is to take only text")
	case named:
		if a.file, err = gguf.Open(o.Projector); err != nil {
			return a, fmt.Errorf("the projector: %w", err)
		}
	case o.TextOnly:
		return attachment{absent: fmt.Errorf("%w: it was opened for text only", ErrNoProjector)}, nil
	default:
		if a.file, err = projector.Beside(file); errors.Is(err, fs.ErrNotExist) {
			return attachment{absent: ErrNoProjector}, nil
		}
	}
	if err == nil {
		if a.Projector, err = projector.Open(a.file, m, o.ImageTokens); err == nil {
			m.Images = &a.Images
			return a, nil
		}
		err = fmt.Errorf("the projector %s: %w", a.file.Name, err)
	}
	return o.detach(a, m, err)
}

// detach gives up a projector for a reason, which is an error if the options asked for it.
func (o *Options) detach(a attachment, m *model.Model, reason error) (attachment, error) {
	a.closeFile()
	if m.Images = nil; o.Projector != "" || o.ImageTokens != 0 {
		return attachment{}, reason
	}
	o.logger().Warn("the projector beside the model cannot be used, so the model takes only text", "error", reason)
	return attachment{absent: fmt.Errorf("%w: %v", ErrNoProjector, reason)}, nil
}

// loadProjector follows the rest of a model's loading.
func (m *Model) loadProjector(ctx context.Context, p placed) error {
	if m.format != nil {
		m.format.Projector, m.format.NoProjector = p.attached.Projector, p.attached.absent
	}
	if m.projector, m.info.Sees = p.attached.Projector, p.attached.Projector != nil; !m.info.Sees {
		return nil
	}
	if err := m.projector.Load(ctx, p.Projector, m.info.Context); err != nil {
		return fmt.Errorf("the projector %s: %w", p.attached.file.Name, err)
	}
	return nil
}

// imageCalls is how many calls may hold large images at once. Their embeddings alone can
// be most of the engine's budget, which would leave a large model two calls.
const imageCalls = 16

// imageBytes returns what a prompt's images count for when its call is admitted.
func (m *Model) imageBytes(images []*projector.Image) (bytes int64) {
	for _, image := range images {
		bytes += m.projector.Bytes(image)
	}
	return min(bytes, engine.Budget/imageCalls)
}

// readImages takes the pixels of a call that is admitted.
func (g *generation) readImages() error {
	for _, turn := range g.turns {
		for i, image := range turn.Images {
			if err := g.model.projector.Read(g.ctx, cacheScope(g.ctx), image); g.ctx.Err() != nil {
				return g.ctx.Err()
			} else if err != nil {
				return invalid("image %d: %w", i+1, err)
			}
		}
	}
	return nil
}

// spans returns a turn's prompt as the engine takes it, once any images are encoded.
func (m *Model) spans(ctx context.Context, turn *chat.Turn) (step.Prompt, error) {
	if turn.Images == nil {
		return step.Text(turn.Prompt), nil
	}
	return m.projector.Prompt(ctx, turn.Prompt, m.format.ImageToken(), turn.Images)
}
