// Package llm runs language models from GGUF files: it generates, chats, embeds,
// reranks, classifies, tags and transcribes.
//
//	m, err := llm.Open(ctx, "model.gguf", nil)
//	...
//	defer m.Close()
//	for piece, err := range m.Chat(ctx, []llm.Message{{Role: llm.RoleUser, Content: "Hello"}}, nil) {
//		...
//		fmt.Print(piece.Text)
//	}
//
// One [Model] serves any number of goroutines. Their calls share each step of the
// model, and a full queue is [ErrBusy]. Prompts that begin alike are computed once,
// unless [WithCacheScope] keeps them apart. All device memory is reserved when the
// model is opened; [PlanFor] says how much beforehand.
//
// A model runs on the CPU unless [Options.Devices] says otherwise. There, a call's
// result does not depend on what else is running, or on the number of threads.
//
// The families are Llama, Mistral and Mixtral, Qwen 1.5 to 3.6, Gemma 3 and 4, gpt-oss,
// Phi-3 and 4, GPT-2, BERT and the other encoders, and Whisper; see docs/families.md.
// A nil pointer to options always means the zero value. The package never touches the network.
package llm
