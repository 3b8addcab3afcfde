package matrix

import (
	"math"

	"github.com/heddle/heddle/backend/internal/fuse"
	"github.com/heddle/heddle/backend/internal/gpu/kernels"
	"github.com/heddle/heddle/backend/internal/gpu/launch"
	"github.com/heddle/heddle/internal/op"
	"github.com/heddle/heddle/tensor"
)

// Streams holds the kernels of matrix/streams.cu.
var Streams = launch.KernelSet{
	Rules: []fuse.Rule{fuse.Only(fuse.MixedStreams, func(f fuse.Streams) bool {
		shape := f.Input.Shape
		return packed(f.Down) && packed(f.Up) && (f.Inject == nil || f.Inject.Type == tensor.F32) &&
			1 < shape[1] && shape[1] <= maxStreams && shape[2]%kTileColumns == 0 && shape.Elements() <= math.MaxInt32
	})},
	Supports: func(n *op.Node) bool {
		_, ok := n.Op.(fuse.Streams)
		return ok
	},
	Lower: func(b launch.Builder, n *op.Node) error { return lowerStreams(b, n.Op.(fuse.Streams)) },
}

// Up to here, reading the weights again for each token beats the launches of two more products.
const fewStreamTokens = 16

func lowerStreams(b launch.Builder, f fuse.Streams) error {
	const module = "matrix/streams"
	at := func(v *op.Value) launch.Pointer { return launch.Address(b, v) }
	streams, width, rank := f.Input.Shape[1], f.Input.Shape[2], f.Down.Shape[0]
	tokens, count := launch.Runs(b, f.Mixed, width)
	all, threads := tokens*streams*width*floatBytes, streamWaves*b.Target().Wave
	p := streamParams{
		Input: at(f.Input), Addend: at(f.Addend), Shares: at(f.Shares),
		Norm: at(f.Scale), Gains: at(f.Gains), Inject: at(f.Inject), Sum: at(f.Sum), Mixed: at(f.Mixed), NextShares: at(f.NextShares),
		Normed: b.Scratch(all), Injected: b.Scratch(tokens * streams * maxStreams * floatBytes), Tokens: count,
		Streams: int32(streams), Width: int32(width), Rank: int32(rank),
		Epsilon: f.Epsilon, DownScale: f.DownScale, InjectScale: f.InjectScale, ShareScale: f.ShareScale,
	}
	down, up := newLayout(f.Down.Type, f.Down.Shape), newLayout(f.Up.Type, f.Up.Shape)
	if tokens <= fewStreamTokens && rank%4 == 0 && streams*up.kTiles <= streamWaves {
		p.Terms = b.Scratch(tokens * streams * rank * floatBytes)
		add := func(kernel string, weight *op.Value, l layout, grid launch.Grid, threads int) {
			p.Weight, p.KTiles = l.at(at(weight)), int32(l.kTiles)
			b.Launch(launch.Launch{
				Module: kernels.ModuleFor(module, l.typ), Kernel: kernel, Grid: grid, Threads: threads, Params: p,
				Bytes: int64(l.bytes() + all), Operations: int64(2 * tokens * l.rows * l.columns),
			})
		}
		add("streams_down", f.Down, down, launch.Grid{tokens, streams, 1 + down.tiles}, threads)
		add("streams_up", f.Up, up, launch.Grid{width / tileRows, tokens}, streams*up.kTiles*b.Target().Wave)
		return nil
	}

	multiply := func(weight *op.Value, in, out launch.Pointer, activation op.Func) error {
		j := newScratchJob(b, in, count, tokens, weight, out)
		j.Activation = int32(activation)
		return j.multiply()
	}
	low := b.Scratch(tokens * rank * floatBytes)
	p.Terms = b.Scratch(all)
	b.Launch(launch.Launch{Module: module, Kernel: "open_streams", Grid: launch.Grid{tokens, streams}, Threads: threads, Params: p, Bytes: int64(3 * all)})
	if err := multiply(f.Down, p.Normed, low, op.SiLU); err != nil {
		return err
	}
	err := multiply(f.Up, low, p.Terms, op.Sigmoid)
	b.Launch(launch.Launch{Module: module, Kernel: "close_streams", Grid: launch.Grid{tokens}, Threads: threads, Params: p, Bytes: int64(2 * all)})
	return err
}
