package openai

import "github.com/heddle/heddle/llm/internal/service"

// A setting of a sampler that is off, such as mirostat_tau, changes nothing and is not listed.
var (
	unsupportedInBoth = service.Unsupported{
		// llama-server
		"grammar": nil, "grammar_triggers": nil, "preserved_tokens": nil, "samplers": nil, "lora": nil,
		"typical_p": {1.0}, "tfs_z": {1.0}, "top_n_sigma": {-1.0, 0.0}, "min_keep": {0.0, 1.0}, "mirostat": {0.0},
		"dynatemp_range": {0.0}, "dry_multiplier": {0.0}, "xtc_probability": {0.0}, "adaptive_target": {-1.0},
		"n_indent": {0.0}, "t_max_predict_ms": {-1.0, 0.0}, "n_probs": {0.0}, "post_sampling_probs": {false},
		"response_fields": nil, "return_tokens": {false}, "return_progress": {false}, "timings_per_token": {false},
		// vLLM
		"guided_grammar": nil, "guided_whitespace_pattern": nil, "structural_tag": nil,
		"use_beam_search": {false}, "allowed_token_ids": nil, "bad_words": nil, "logits_processors": nil, "vllm_xargs": nil,
		"skip_special_tokens": {true}, "truncate_prompt_tokens": nil, "prompt_logprobs": nil, "logprob_token_ids": nil,
		"return_token_ids": {false}, "return_tokens_as_token_ids": {false}, "kv_transfer_params": nil,
		"repetition_detection": nil, "max_repetition_pattern_size": {0.0},
	}
	unsupportedInChat = service.Unsupported{
		// OpenAI
		"audio": nil, "functions": nil, "function_call": nil, "moderation": nil, "web_search_options": nil,
		// llama-server
		"reasoning_format": {"auto", "deepseek"}, "parse_tool_calls": {true}, "generation_prompt": nil, "chat_parser": nil,
		"thinking_budget_tokens": {-1.0}, "reasoning_budget_tokens": {-1.0},
		// vLLM
		"echo": {false}, "add_special_tokens": {false}, "chat_template": nil, "thinking_token_budget": {-1.0},
		// Other servers' switches for reasoning, which reasoning_effort is here.
		"reasoning": nil, "thinking": nil, "enable_thinking": nil,
	}
	unsupportedInCompletions = service.Unsupported{"suffix": nil, "prompt_embeds": nil, "tools": nil}

	unsupportedInEmbeddings = service.Unsupported{
		"embd_normalize": {2.0}, "add_special_tokens": {true}, "use_activation": {true}, "messages": nil,
		"task": nil, "instruction": nil, "embed_dtype": {"float32"}, "endianness": {"native", "little"},
	}
	unsupportedInRerank = service.Unsupported{"max_tokens_per_doc": nil, "use_activation": {false}}

	unsupportedInResponses = service.Unsupported{
		// These need a server that stores things.
		"previous_response_id": nil, "conversation": nil, "prompt": nil, "background": {false},
		"context_management": nil, "moderation": nil, "personality": nil, "top_logprobs": {0.0},
		// Chat completions have these, and some servers take them here too.
		"stop": nil, "seed": nil, "logit_bias": nil, "structured_outputs": nil, "response_format": nil, "grammar": nil,
	}
)
