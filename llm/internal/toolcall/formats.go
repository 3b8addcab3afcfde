package toolcall

import "github.com/heddle/heddle/llm/internal/grammar"

const (
	nameAndArguments = `{"name": "$name", "arguments": $arguments`
	callObject       = nameAndArguments + "}"
	listedObject     = nameAndArguments + `$(, "id": "$id")}`

	deepSeekOpen, deepSeekClose = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"
)

// formats are the known ones, in the order in which [Recognize] tries them.
var formats = []*Format{
	Hermes,

	// A call is a JSON object.
	compile(description{ // Mistral 7B, Mixtral and Nemo
		opener: "[TOOL_CALLS]", open: "$( )[", call: listedObject, separator: ", ", close: "]", object: true, ids: ShortIDs,
	}),
	compile(description{ // Apriel
		opener: "<tool_calls>", open: "[", call: listedObject, separator: ", ", close: "]</tool_calls>", object: true,
	}),
	compile(description{ // Nemotron Nano 2
		opener: "<TOOLCALL>", open: "[", call: callObject, separator: ", ", close: "]</TOOLCALL>", object: true,
	}),
	compile(description{ // Granite 3
		opener: "<|tool_call|>", open: "[", call: callObject, separator: ", ", close: "]", object: true,
		hint: "<|tool_call|> followed by a JSON list",
	}),
	compile(description{ // FireFunction
		opener: "functools[", call: callObject, separator: ", ", close: "]", object: true,
	}),
	compile(description{ // GigaChat 3
		opener: "<|message_sep|>\n\nfunction call<|role_sep|>", open: "\n", call: callObject, object: true,
	}),
	compile(description{ // GigaChat 3.1
		opener: "<|function_call|>", call: callObject, object: true,
	}),
	compile(description{ // Command R and R+
		opener: "Action:", open: "$( )$(\n)```json\n[", separator: ",", close: "\n]$(\n)```", object: true,
		call: "\n    {\n        \"tool_name\": \"$name\",\n        \"parameters\": $arguments\n    }",
	}),
	compile(description{ // Command R7B and A
		opener: "<|START_ACTION|>", open: "[", separator: ",", close: "\n]<|END_ACTION|>", object: true,
		call: "\n    " + `{"tool_call_id": "$id", "tool_name": "$name", "parameters": $arguments}`,
	}),

	// The name is followed by the arguments in JSON.
	compile(description{ // Mistral Small 3.2 and later
		opener: "[TOOL_CALLS]", call: "$name$([CALL_ID]$id)[ARGS]$arguments", ids: ShortIDs,
	}),
	compile(description{ // DeepSeek V3 and R1
		opener: deepSeekOpen, separator: "\n", close: deepSeekClose,
		call: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",
		hint: "tool['type'] + '<｜tool▁sep｜>'",
	}),
	compile(description{ // DeepSeek V3.1
		opener: deepSeekOpen, call: "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>", separator: adjacent, close: deepSeekClose,
	}),
	compile(description{ // Kimi K2
		opener: "<|tool_calls_section_begin|>", separator: adjacent, close: "<|tool_calls_section_end|>", ids: NamedIDs,
		call: "<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>$arguments<|tool_call_end|>",
	}),
	compile(description{ // Solar Open
		opener: "<|tool_calls|>", separator: adjacent, ids: ShortIDs, // since its template fails without any
		call: "<|tool_call:begin|>$id<|tool_call:name|>$name<|tool_call:args|>$arguments<|tool_call:end|>",
	}),
	compile(description{ // Apertus, whose closing token may be one that ends a reply
		opener: "<|tools_prefix|>", open: "[", call: `{"$name": $arguments}`, separator: ", ", close: "]$(<|tools_suffix|>)",
	}),
	compile(description{ // Functionary 3.1
		opener: "<function=", call: "$name>$arguments", close: "</function>",
	}),

	// Each argument is an element.
	compile(description{ // Qwen 3.5, Qwen3-Coder, Nemotron 3, Step 3.5
		opener: "<tool_call>", call: "\n<function=$name>\n$arguments</function>", close: "\n</tool_call>",
		elements: &grammar.Elements{KeyOpen: "<parameter=", KeyClose: ">", Padding: "\n", Close: "</parameter>"},
	}),
	compile(description{ // Seed-OSS
		opener: "<seed:tool_call>", call: "\n<function=$name>\n$arguments</function>", close: "\n</seed:tool_call>",
		elements: &grammar.Elements{KeyOpen: "<parameter=", KeyClose: ">", Close: "</parameter>"},
	}),
	compile(description{ // GLM 4.5 to 4.7
		opener: "<tool_call>", call: "$name$(\n)$arguments</tool_call>",
		elements: &grammar.Elements{
			KeyOpen: "<arg_key>", KeyClose: "</arg_key>", String: "<arg_value>", Other: "<arg_value>", Close: "</arg_value>", Last: "</tool_call>",
		},
	}),
	compile(description{ // MiniMax M2
		opener: "<minimax:tool_call>", call: "\n<invoke name=\"$name\">\n$arguments</invoke>", separator: adjacent, close: "\n</minimax:tool_call>",
		elements: &grammar.Elements{KeyOpen: `<parameter name="`, KeyClose: `">`, Close: "</parameter>"},
	}),
	compile(description{ // DeepSeek V3.2
		opener: "<｜DSML｜function_calls>", separator: adjacent, close: "\n</｜DSML｜function_calls>",
		call: "\n<｜DSML｜invoke name=\"$name\">\n$arguments</｜DSML｜invoke>",
		elements: &grammar.Elements{
			KeyOpen: `<｜DSML｜parameter name="`, KeyClose: `" string="`, String: `true">`, Other: `false">`, Close: "</｜DSML｜parameter>",
		},
	}),

	// The arguments have a notation of their own.
	compile(description{ // Gemma 4, whose template ends the turn after any text beside a call, and does not begin another
		opener: "<|tool_call>", call: "call:$name$arguments", close: "<tool_call|>", notation: grammar.Gemma, silent: true,
	}),
	compile(description{ // LFM2
		opener: "<|tool_call_start|>", open: "[", call: "$name$arguments", separator: ", ", close: "]<|tool_call_end|>",
		notation: grammar.Python, hint: "List of tools: ",
	}),

	compile(description{ // Llama 3, where a call is a reply that begins with a brace
		call: `{"name": "$name", "parameters": $arguments}`, object: true,
	}),
}

// Hermes is the format that most models have met in training: Qwen 2.5 and 3, Granite 4 and many more.
var Hermes = compile(description{opener: "<tool_call>", open: "\n", call: callObject, close: "\n</tool_call>", object: true})
