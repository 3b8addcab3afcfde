package llm

import (
	"cmp"
	"log/slog"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/llm/internal/place"
)

// Options say where a model runs and how much it reserves. Each size that is left
// at 0 gets a default, which shrinks if memory is short.
type Options struct {
	// Devices are those that the model may use, and the caller closes them after it.
	// Without any, all models share one CPU device.
	Devices []backend.Device
	Split   Split

	// Threads, if not 0, gives the model a CPU device of its own with so many workers,
	// in place of the shared one. It does not change a CPU among Devices.
	Threads int

	// Context is the most tokens in a prompt and its reply. The default is what the
	// model was trained for, as far as Cache goes, or an embedding model's max_seq_length.
	Context int

	// Parallel is the most sequences that share a step: a choice or a text is one. The
	// default is 8 on the CPU, and 32 on a GPU, but see Dedicated. An encoder's are 64 and 256.
	Parallel int

	// Queue is how many calls beyond Parallel are admitted before others fail with
	// [ErrBusy]. The default is 256, and a negative number allows none.
	Queue int

	// Cache is the number of tokens that all requests together can keep, and at
	// least Context. The default is Context, or up to 1,024 for each of Parallel if
	// that is more, within a third of the memory that the weights leave. It is less than
	// 8,192 only if that does not fit. When it is full, requests wait or are computed again.
	Cache int

	// CacheType is F16 by default. An encoder has no cache, and recurrent states are always F32.
	CacheType CacheType

	// Dedicated says that the program has its cards to itself, as a server does. The default
	// Cache then takes most of their free memory, up to Context for each of Parallel, and the
	// default Parallel is one for each 1,024 tokens of it, up to 256. It has no effect on the
	// CPU, or on a GPU that shares the host's memory.
	Dedicated bool

	// Batch is the most tokens in a step. The default is 512 on the CPU, 2,048 on a
	// GPU and 4,096 on a pipeline of GPUs. An encoder's is 8,192 on a GPU, and never less
	// than its Context.
	Batch int

	// AllLogits reserves logits for every token of a batch, rather than for each of
	// Parallel. It makes [Model.Logits] and [Model.Score] faster.
	AllLogits bool

	// NoSpeculation has every step make one token for each sequence. By default a step also
	// verifies drafts of the tokens after it, where that saves time. They never change the text.
	NoSpeculation bool

	// DraftModel is the path of a smaller model with the same vocabulary, which drafts for this
	// one, or of a file that holds only this one's block for multi-token prediction. The default
	// is that block, if it is in the model's file or in mtp-NAME.gguf beside it.
	DraftModel string

	// Projector is the path of the mmproj file that lets the model see images. By default
	// it is mmproj-NAME.gguf beside a model's NAME.gguf, if that is there and can be used.
	// TextOnly loads none, which saves its memory.
	Projector string
	TextOnly  bool

	// ImageTokens is the most tokens that one image becomes: fewer are faster, and more
	// show finer detail. The default is the model's own, or 2,048 for Qwen.
	ImageTokens int

	// ChatTemplate replaces the Jinja template in the file.
	ChatTemplate string

	// Logger hears of defaults that were reduced, layers that went to the CPU, and a
	// Context beyond the model's training. Without one, nothing is logged.
	Logger *slog.Logger

	allowance place.Allowance // of one of several models
}

func (o *Options) logger() *slog.Logger { return cmp.Or(o.Logger, slog.New(slog.DiscardHandler)) }
