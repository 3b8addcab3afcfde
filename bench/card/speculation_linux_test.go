package card

import (
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cuda"
	"github.com/heddle/heddle/llm"
)

// TestSpeculation has a seeded request that runs alone repeat to the last bit, and with the
// same drafts, although rows seem to take longer each time.
func TestSpeculation(t *testing.T) {
	const story = "Once upon a time, there was a little girl named Lily. She loved to play outside in the park. "
	const schema = `{"type":"array","minItems":4,"maxItems":4,"items":{"type":"object","properties":{"name":{"enum":["Lily","Tom"]}},"required":["name"]}}`
	c := beginParallel(t)
	m, err := llm.Load(t.Context(), c.stories(""), &llm.Options{Devices: []backend.Device{c.gpu(cuda.Options{})}, Context: 256})
	c.must(err)
	defer m.Close()
	for name, schema := range map[string]string{"free": "", "schema": schema} {
		var first llm.Reply
		for run := range 3 {
			o := llm.GenerateOptions{MaxTokens: 120, Temperature: 0.7, Seed: 1, LogProbs: true, Schema: []byte(schema)}
			if testing.Short() {
				o.MaxTokens = 8
			}
			m.Profile(func(rows int, _ []backend.Timing) {
				time.Sleep(time.Duration(run*min(rows, 16)) * 200 * time.Microsecond)
			})
			// A prefix from the cache would change the prompt's batch.
			reply, err := llm.Collect(m.Generate(llm.WithCacheScope(t.Context(), fmt.Sprint(name, run)), story+story+"Once", &o))
			if c.must(err); run == 0 {
				first = reply
			} else if !reflect.DeepEqual(reply, first) {
				t.Errorf("%s: run %d gave %q with %+v, and the first %q with %+v", name, run, reply.Content, reply.Usage, first.Content, first.Usage)
			}
		}
		if c.note("%s: %d of %d drafts stood in each run", name, first.Usage.Accepted, first.Usage.Drafted); first.Usage.Accepted == 0 {
			t.Fail()
		}
	}
}
