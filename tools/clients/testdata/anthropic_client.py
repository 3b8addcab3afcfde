"""Uses the server at argv[1], with the key argv[2], through Anthropic's Python client."""

import sys
import unittest
from typing import Any

import anthropic
import pydantic
from anthropic.types import Message, RawMessageStreamEvent

client = anthropic.Anthropic(base_url=sys.argv[1], api_key=sys.argv[2])
GREEDY: dict[str, Any] = {"model": "chat", "max_tokens": 60, "extra_body": {"temperature": 0}}


def user(content: object) -> list[Any]:
    return [{"role": "user", "content": content}]


class Person(pydantic.BaseModel):
    name: str
    age: int


class Client(unittest.TestCase):
    def ask(self, **request: Any) -> Message:
        """Asks both whole and as a stream, which must agree, and holds each to the client's types."""
        whole = client.messages.create(**request, **GREEDY)
        Message.model_validate(whole.to_dict())
        for event in client.messages.create(stream=True, **request, **GREEDY):
            pydantic.TypeAdapter(RawMessageStreamEvent).validate_python(event.to_dict())
        with client.messages.stream(**request, **GREEDY) as stream:
            streamed = stream.get_final_message()

        def gist(m: Message) -> object:
            return [b.input if b.type == "tool_use" else b.text for b in m.content], m.stop_reason, m.usage.output_tokens

        self.assertEqual(gist(streamed), gist(whole))
        return whole

    def test_text_and_count(self) -> None:
        question = {"system": [{"type": "text", "text": "Be brief."}], "messages": user("What is the capital of France?")}
        message = self.ask(**question)
        self.assertIn("Paris", message.content[0].text)
        counted = client.messages.count_tokens(model="chat", **question)
        self.assertEqual(counted.input_tokens, message.usage.input_tokens + message.usage.cache_read_input_tokens)

    def test_prefill_and_stop(self) -> None:
        message = self.ask(messages=[*user("Count."), {"role": "assistant", "content": "1, 2, 3, 4,"}], stop_sequences=[" 7"])
        self.assertEqual((message.content[0].text, message.stop_reason, message.stop_sequence), (" 5, 6,", "stop_sequence", " 7"))

    def test_tool_round_trip(self) -> None:
        schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
        tools = [{"name": "get_temperature", "description": "Get the temperature in a city.", "input_schema": schema}]
        messages = user("What is the temperature in Paris?")
        message = self.ask(messages=messages, tools=tools, tool_choice={"type": "any"})
        call = message.content[0]
        self.assertEqual((message.stop_reason, call.input), ("tool_use", {"city": "Paris"}))
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is 23 degrees in Paris."}
        messages += [{"role": "assistant", "content": message.content}, *user([result])]
        self.assertIn("23", self.ask(messages=messages, tools=tools).content[0].text)

    def test_schema(self) -> None:
        messages = user("Ada is 36 years old. Give her name and age as JSON.")
        message = client.messages.parse(messages=messages, output_format=Person, **GREEDY)
        self.assertEqual(message.parsed_output, Person(name="Ada", age=36))

    def test_errors(self) -> None:
        with self.assertRaises(anthropic.AuthenticationError):
            client.with_options(api_key="wrong").messages.create(messages=user("Hello"), **GREEDY)
        with self.assertRaises(anthropic.NotFoundError):
            client.messages.count_tokens(model="unknown", messages=user("Hello"))
        with self.assertRaisesRegex(anthropic.BadRequestError, "prompt is too long"):
            client.messages.create(messages=user("word " * 9000), stream=True, **GREEDY)


unittest.main(argv=sys.argv[:1])
