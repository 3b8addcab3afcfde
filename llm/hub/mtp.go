package hub

import (
	"context"

	"github.com/heddle/heddle/gguf"
	"github.com/heddle/heddle/internal/modelfile"
	"github.com/heddle/heddle/llm/internal/model/families"
	"github.com/heddle/heddle/llm/internal/mtpfile"
)

// planMTP chooses the file with a GGUF model's block for multi-token prediction, if the
// repository has one that the model lacks and can use. It only saves time, so nothing here fails.
func (c *client) planMTP(ctx context.Context, p *plan) {
	var paths []string
	for _, f := range p.Files {
		paths = append(paths, f.Path)
	}
	chosen, ok := p.find(mtpfile.Choose(p.files[0].Path, paths))
	if !ok || !modelfile.IsLocal(chosen.Path) || p.holds(chosen) || c.Offline {
		return
	}
	remote := &remoteFS{ctx: ctx, client: c, snapshot: p.snapshot}
	var files [2]*gguf.File
	for i, name := range []string{p.files[0].Path, chosen.Path} {
		file, err := gguf.OpenFS(remote, name)
		if err != nil {
			return
		}
		defer file.Close()
		files[i] = file
	}
	m, err := families.Open(files[0])
	if err != nil {
		return
	}
	own, _ := m.OpenMTP(files[0])
	if other, _ := m.OpenMTP(files[1]); own == nil && other != nil {
		p.mtp = []file{chosen}
	}
}
