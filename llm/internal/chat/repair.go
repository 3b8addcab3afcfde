package chat

import (
	"slices"
	"strings"
)

// A repair rearranges a history that some templates refuse, or show only in part.
// It keeps every text, and may change the slice that it is given.
type repair func([]Message) []Message

// repairs are in the order in which they apply. Where either of two would do, the earlier is chosen.
var repairs = []repair{
	oneSystem, adoptResults, splitRemarks, answerLastCalls, separateCalls, dropEmptyAnswers,
	ensureUser, beginWithUser, alternate, systemIntoLastUser, systemIntoFirstUser,
}

// isAnswer reports whether m is an assistant's message without calls.
func (m Message) isAnswer() bool { return m.Role == "assistant" && len(m.ToolCalls) == 0 }

func isUser(m Message) bool { return m.Role == "user" }

// oneSystem joins the system messages at the start, and makes a user's of each later one.
// Agents add those as they go, and moving them to the start would leave no prefix to reuse.
func oneSystem(messages []Message) []Message {
	n := afterSystem(messages)
	var texts []string
	for i, m := range messages {
		if i < n {
			texts = append(texts, m.Content)
		} else if m.Role == "system" {
			messages[i].Role = "user"
		}
	}
	if n > 1 {
		return slices.Replace(messages, 0, n, Message{Role: "system", Content: paragraphs(texts...)})
	}
	return messages
}

// adoptResults makes a user's message of each result that follows no call, as when
// the start of a history was cut off.
func adoptResults(messages []Message) []Message {
	called := false
	for i, m := range messages {
		if m.Role != "tool" {
			called = len(m.ToolCalls) > 0
		} else if !called {
			messages[i] = Message{Role: "user", Content: resultText(m)}
		}
	}
	return messages
}

// splitRemarks gives the text that came with calls a message of its own, before them.
func splitRemarks(messages []Message) (out []Message) {
	for _, m := range messages {
		if len(m.ToolCalls) > 0 && m.Content != "" {
			out, m.Content = append(out, Message{Role: m.Role, Content: m.Content}), ""
		}
		out = append(out, m)
	}
	return out
}

// answerLastCalls gives an empty result to each call that ends a history, for a template
// that takes a last message of the assistant's as a text to continue.
func answerLastCalls(messages []Message) []Message {
	for _, c := range messages[len(messages)-1].ToolCalls {
		messages = append(messages, Message{Role: "tool", Name: c.Name, ToolCallID: c.ID})
	}
	return messages
}

// separateCalls gives each call a message of its own, and puts its result after it.
func separateCalls(messages []Message) (out []Message) {
	for len(messages) > 0 {
		m, end := messages[0], 1
		for len(m.ToolCalls) > 1 && end < len(messages) && messages[end].Role == "tool" {
			end++
		}
		results := messages[1:end]
		if messages = messages[end:]; len(m.ToolCalls) <= 1 {
			out = append(out, m)
			continue
		}
		position := map[string]int{} // of a call, by its id
		for i, c := range slices.Backward(m.ToolCalls) {
			position[c.ID] = i
		}
		slices.SortStableFunc(results, func(a, b Message) int { return position[a.ToolCallID] - position[b.ToolCallID] })
		for call := range slices.Chunk(m.ToolCalls, 1) {
			m.ToolCalls = call
			out, m = append(out, m), Message{Role: m.Role}
			if len(results) > 0 && position[results[0].ToolCallID] == position[call[0].ID] {
				out, results = append(out, results[0]), results[1:]
			}
		}
		out = append(out, results...)
	}
	return out
}

func dropEmptyAnswers(messages []Message) []Message {
	return slices.DeleteFunc(messages, func(m Message) bool { return m.isAnswer() && m.Content == "" })
}

// alternate makes users and answers take turns, not counting calls and results. It
// joins neighbours of one role, and supplies the turn that is missing between others.
func alternate(messages []Message) (out []Message) {
	usersTurn := true
	for len(messages) > 0 {
		m, n := messages[0], 1
		if isUser(m) || m.isAnswer() {
			texts, thoughts := []string{m.Content}, []string{m.Reasoning}
			for ; n < len(messages) && messages[n].Role == m.Role && len(messages[n].ToolCalls) == 0; n++ {
				texts, thoughts = append(texts, messages[n].Content), append(thoughts, messages[n].Reasoning)
			}
			m.Content, m.Reasoning = paragraphs(texts...), paragraphs(thoughts...)
		}
		switch {
		case m.Role == "system":
		case usersTurn && !isUser(m):
			out = append(out, Message{Role: "user"})
		case !usersTurn && isUser(m):
			out = append(out, Message{Role: "assistant", Content: "..."}) // Mistral's refuse an empty one
		}
		out, messages = append(out, m), messages[n:]
		usersTurn = m.isAnswer() || usersTurn && m.Role == "system"
	}
	return out
}

// beginWithUser puts an empty user's message first after the system's, unless there is one.
func beginWithUser(messages []Message) []Message {
	if i := afterSystem(messages); i == len(messages) || !isUser(messages[i]) {
		return slices.Insert(messages, i, Message{Role: "user"})
	}
	return messages
}

// ensureUser is beginWithUser for a history in which no user has asked anything.
func ensureUser(messages []Message) []Message {
	if slices.ContainsFunc(messages, func(m Message) bool {
		return isUser(m) && !strings.HasPrefix(strings.TrimSpace(m.Content), resultOpen)
	}) {
		return messages
	}
	return slices.Insert(messages, afterSystem(messages), Message{Role: "user"})
}

func afterSystem(messages []Message) (i int) {
	for i < len(messages) && messages[i].Role == "system" {
		i++
	}
	return i
}

// systemIntoFirstUser is for a template that has no system message.
func systemIntoFirstUser(messages []Message) []Message {
	return systemInto(messages, slices.IndexFunc(messages, isUser))
}

// systemIntoLastUser is for a template that shows the system message only as the
// start of a user's message that ends the history.
func systemIntoLastUser(messages []Message) []Message {
	i := len(messages) - 1
	for i >= 0 && !isUser(messages[i]) {
		i--
	}
	if i == len(messages)-1 {
		return messages
	}
	return systemInto(messages, i)
}

func systemInto(messages []Message, user int) []Message {
	if user < 1 || messages[0].Role != "system" {
		return messages
	}
	messages[user].Content = paragraphs(messages[0].Content, messages[user].Content)
	return messages[1:]
}
