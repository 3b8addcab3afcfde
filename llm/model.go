package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/llm/internal/chat"
	"github.com/heddle/heddle/llm/internal/engine"
	"github.com/heddle/heddle/llm/internal/model"
	"github.com/heddle/heddle/llm/internal/network"
	"github.com/heddle/heddle/llm/internal/ollama"
	"github.com/heddle/heddle/llm/internal/projector"
	"github.com/heddle/heddle/llm/internal/speech"
	"github.com/heddle/heddle/llm/internal/tokenizer"
)

// A Model is a language model that is loaded. It is safe for concurrent use, and
// concurrent calls share its steps.
type Model struct {
	info     Info
	plan     Plan
	embedder embedder
	head     model.Head
	question *question // of a decoder that reranks

	tokenizer *tokenizer.Tokenizer
	format    *chat.Format
	network   *network.Network
	projector *projector.Projector // or nil
	engine    *engine.Engine
	drafter   *network.Network // or nil
	close     func() error

	transcriber *speech.Transcriber // or nil
}

// Info describes a model as it was opened.
type Info struct {
	Name         string // as the file gives it, or else the architecture
	Architecture string // the family, such as "llama"
	Vocabulary   int    // the number of tokens
	Width        int    // of an embedding
	Context      int
	Parallel     int
	Generates    bool // it is a decoder, which can Generate, Chat and Score
	Sees         bool // it has a projector, so messages may have images
	Reranks      bool
	Classifies   bool // it labels texts
	Tags         bool // it labels tokens
	Transcribes  bool
	Drafter      Drafter
	Sampling     Sampling // that the file recommends
}

// Stats is a snapshot of a model's load, with its totals since it was opened.
type Stats struct {
	Running, Waiting int // calls, however many texts or choices they have
	Pages, UsedPages int // of the cache; a page that is kept only for reuse is not used

	PromptTokens, ReusedTokens, GeneratedTokens int64
	DraftedTokens, AcceptedTokens               int64 // drafts that were verified, and those of them that stood
	Steps                                       int64
	Preemptions                                 int64 // sequences that gave up their pages, to be computed again
}

// Open loads the GGUF file at a path, or the split file of which that is a shard.
// The file is not needed once Open returns, unless it has Qwen4's table of n-grams. That
// is read at each step, so the file stays open until Close, and calls fail if it is changed.
func Open(ctx context.Context, path string, options *Options) (*Model, error) {
	file, err := gguf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Load(ctx, file, options)
}

// OpenFS is like [Open] in a file system, such as an embed.FS.
func OpenFS(ctx context.Context, fsys fs.FS, name string, options *Options) (*Model, error) {
	file, err := gguf.OpenFS(fsys, name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return Load(ctx, file, options)
}

// Load is like [Open] for a file that is open already, and leaves it open. A model
// that does not fit is refused before it is read, as [Plan.Err] says.
func Load(ctx context.Context, file *gguf.File, options *Options) (*Model, error) {
	o := orZero(options)
	p, err := o.place(file)
	if err != nil {
		return nil, err
	}
	defer p.closeFiles()
	m, err := load(ctx, file, &o, p)
	if err != nil {
		p.release()
		return nil, err
	}
	releaseModel, releaseDrafter := holdTable(file, p.model), holdTable(p.draftFile.File, p.model.Drafter)
	m.close = sync.OnceValue(func() error {
		m.engine.Close()
		return errors.Join(m.projector.Close(), m.closeDrafter(), m.network.Close(), p.release(), releaseModel(), releaseDrafter())
	})
	return m, nil
}

// holdTable keeps a file open for a model that goes on reading it.
func holdTable(file *gguf.File, m *model.Model) (release func() error) {
	if file == nil || m == nil || m.Table == nil {
		return func() error { return nil }
	}
	return file.Hold()
}

func load(ctx context.Context, file *gguf.File, o *Options, p placed) (*Model, error) {
	if err := p.plan.Err(); err != nil {
		return nil, err
	}
	name, _ := gguf.Get[string](file.Metadata, "general.name") // only a label
	m := &Model{plan: p.plan, embedder: newEmbedder(p.model), head: p.model.Head, network: p.Network, info: Info{
		Name: cmp.Or(name, p.model.Architecture), Architecture: p.model.Architecture,
		Vocabulary: p.model.Vocabulary, Width: embeddingWidth(p.model),
		Context: p.Config.Context, Parallel: p.Config.Parallel, Generates: p.model.Generates(), Tags: p.model.Tags,
		Transcribes: p.model.Audio != nil,
	}}
	if labels := len(m.head.Labels); labels > 0 && !m.info.Tags {
		m.info.Classifies, m.info.Reranks = p.model.Encoder, labels == 1 || !p.model.Encoder
	}

	// The vocabulary is indexed while the weights load.
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	weights := make(chan error, 1)
	go func() { weights <- m.network.Load(ctx) }()
	if err := m.loadText(file, o); err != nil {
		abort()
		if <-weights == nil {
			m.network.Close()
		}
		return nil, err
	}
	if err := <-weights; err != nil {
		return nil, err
	}
	if err := m.loadProjector(ctx, p); err != nil {
		return nil, errors.Join(err, m.network.Close())
	}
	speculator, err := m.loadDrafter(ctx, p, o)
	if err != nil {
		return nil, errors.Join(err, m.projector.Close(), m.network.Close())
	}
	m.engine = engine.New(m.network, p.Config, speculator)
	return m, m.loadSpeech(p)
}

func (m *Model) loadText(file *gguf.File, o *Options) (err error) {
	if file, err = ollama.Translate(file); err != nil {
		return err
	}
	if m.tokenizer, err = tokenizer.Load(file); err != nil {
		return err
	}
	if m.tokenizer.Len() != m.info.Vocabulary {
		return fmt.Errorf("the tokenizer has %d tokens, but the model has %d", m.tokenizer.Len(), m.info.Vocabulary)
	}
	if m.info.Reranks && !m.info.Classifies {
		m.question, err = readQuestion(file.Metadata, m.tokenizer)
		return err
	}
	if m.info.Generates {
		m.format = chat.New(m.tokenizer, file, o.ChatTemplate)
		m.info.Sampling = readSampling(file.Metadata, o.logger())
	}
	return nil
}

// Close ends every call with [ErrClosed], and releases the model's memory.
func (m *Model) Close() error { return m.close() }

// Info describes the model.
func (m *Model) Info() Info { return m.info }

// Plan returns what the model reserved.
func (m *Model) Plan() Plan {
	p := m.plan
	p.Memory = slices.Clone(p.Memory)
	return p
}

// Stats returns the model's load and totals.
func (m *Model) Stats() Stats { return Stats(m.engine.Stats()) }

// Profile has report called with the kernels of every later step, and the number
// of tokens in it, until it is called with nil. Profiled steps are slower, and
// all requests wait for report.
func (m *Model) Profile(report func(tokens int, kernels []backend.Timing)) {
	if report == nil {
		m.network.Profiler.Store(nil)
	} else {
		m.network.Profiler.Store(&report)
	}
}
