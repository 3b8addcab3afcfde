package openai_test

import (
	"flag"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/heddle/heddle/llm"
	"github.com/heddle/heddle/llm/anthropic"
	"github.com/heddle/heddle/llm/internal/service/servicetest"
	"github.com/heddle/heddle/llm/openai"
)

// bothAPIs serves m over OpenAI's API and Anthropic's.
func bothAPIs(m *llm.Model, options *openai.Options) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(messagesPath, anthropic.NewHandler(map[string]*llm.Model{"tiny": m}, options))
	mux.Handle("/", handle(m, options))
	return mux
}

// An agent is how one API's client asks for a call, and continues with the reply and a result.
type agent struct {
	path, tool string
	// request takes the system prompt, the tools, the history and the number of the turn.
	request string
	next    func(reply servicetest.JSON, result string) string
	usage   func(reply servicetest.JSON) (prompt, reused int)
}

var agents = []agent{{
	chatPath, `{"type":"function","function":{"name":"tool%d","description":"Does a thing.","parameters":%s}}`,
	`{"tools":[%[2]s],"messages":[{"role":"system","content":%[1]q},%[3]s],"tool_choice":"required","user":"%[4]d"}`,
	func(r servicetest.JSON, result string) string {
		return fmt.Sprintf(`%s,{"role":"tool","tool_call_id":%q,"content":%q}`, r.Text("choices.0.message"), r.Text("choices.0.message.tool_calls.0.id"), result)
	},
	func(r servicetest.JSON) (int, int) {
		return r.Int("usage.prompt_tokens"), r.Int("usage.prompt_tokens_details.cached_tokens")
	},
}, {
	responsesPath, `{"type":"function","name":"tool%d","description":"Does a thing.","parameters":%s}`,
	`{"instructions":%q,"tools":[%s,{"type":"web_search"}],"input":[%s],"tool_choice":"required","client_metadata":{"turn_id":"%d"}}`,
	func(r servicetest.JSON, result string) string {
		return fmt.Sprintf(`%s,{"type":"function_call_output","call_id":%q,"output":%q}`, r.Text("output.0"), r.Text("output.0.call_id"), result)
	},
	func(r servicetest.JSON) (int, int) {
		return r.Int("usage.input_tokens"), r.Int("usage.input_tokens_details.cached_tokens")
	},
}, {
	messagesPath, `{"name":"tool%d","description":"Does a thing.","input_schema":%s}`,
	`{"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1.358.456; cc_entrypoint=cli; cch=%05[4]d;"},{"type":"text","text":%[1]q}],` +
		`"tools":[%[2]s],"messages":[%[3]s],"tool_choice":{"type":"any"},"max_tokens":1000}`,
	func(r servicetest.JSON, result string) string {
		return fmt.Sprintf(`{"role":"assistant","content":%s},{"role":"user","content":[{"type":"tool_result","tool_use_id":%q,"content":%q}]},`+
			`{"role":"system","content":"A reminder."}`, r.Text("content"), r.Text("content.0.id"), result)
	},
	func(r servicetest.JSON) (int, int) {
		return r.Int("usage.input_tokens") + r.Int("usage.cache_read_input_tokens"), r.Int("usage.cache_read_input_tokens")
	},
}}

var wholeAgent = flag.Bool("agent", false, "give the scripted agent 30 turns and a system prompt of 10,000 tokens")

func TestAnAgentReusesItsPrompt(t *testing.T) {
	if testing.Short() {
		t.Skip("its prompts are long")
	}
	turns, tokens := 3, 1000
	if *wholeAgent {
		turns, tokens = 30, 10000
	}
	m := stories(t, "templates/Qwen3.5-4B", 20000) // which allows a system message only at the start
	h, system := bothAPIs(m, nil), strings.Repeat("Once upon a time, ", tokens/5)
	if n := len(m.Tokenize(system, nil)); n < tokens {
		t.Fatalf("the system prompt has %d tokens", n)
	}
	for _, a := range agents {
		t.Run(path.Base(a.path), func(t *testing.T) { a.work(t, h, system, turns) })
	}
}

func (a agent) work(t *testing.T, h http.Handler, system string, turns int) {
	var tools []string
	for i := range 20 {
		tools = append(tools, fmt.Sprintf(a.tool, i, `{"type":"object","properties":{"n":{"enum":[1,2,3]}},"required":["n"]}`))
	}
	history, least := `{"role":"user","content":"Go through `+a.path+`"}`, 1.0
	for turn := range turns {
		body := fmt.Sprintf(a.request, system, strings.Join(tools, ","), history, turn)
		reply := ask(t, h, a.path, with(body, `"chat_template_kwargs":{"enable_thinking":false}`))
		if prompt, reused := a.usage(reply); turn > 0 {
			least = min(least, float64(reused)/float64(prompt))
		}
		history += "," + a.next(reply, fmt.Sprint("result ", turn))
	}
	if t.Logf("each turn reused at least %.1f%%", 100*least); least < 0.95 || strings.Count(history, `"name":"tool`) != turns {
		t.Errorf("too little was reused, or a call is missing from %s", history)
	}
}
