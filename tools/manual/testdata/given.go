// Package given declares the imports and variables that the manual's snippets take for granted.
package given

import (
	"context"
	"fmt"
	"image"
	"log/slog"
	"net/http"

	"github.com/heddle/heddle/audio"
	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
	"github.com/heddle/heddle/llm/hub"
	"github.com/heddle/heddle/llm/images"
	"github.com/heddle/heddle/llm/openai"
	"github.com/heddle/heddle/llm/serving"
	"github.com/heddle/heddle/onnx"
	"github.com/heddle/heddle/tensor"
)

var (
	ctx                   context.Context
	device, first, second backend.Device

	g              *graph.Graph
	p              *graph.Program
	x, y, wx, wh   graph.Value
	w1, w2         tensor.Source
	pixels, scores []float32

	ids, mask, signal *tensor.Tensor

	chat, embedder, whisper      *llm.Model
	reranker, classifier, tagger *llm.Model
	text                         string
	documents                    []string
	mux                          *http.ServeMux
	key, userID                  string
)

var _ = []any{audio.Decode, images.Decode, hub.Open, image.Pt, fmt.Print, cpu.Open, cuda.Open, onnx.Open, openai.NewHandler, anthropic.NewHandler, serving.Watch, slog.Default}
