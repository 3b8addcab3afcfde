"""Uses the server at argv[1], with the key argv[2], through OpenAI's Python client."""

import sys
import unittest
from typing import Any

import openai
import pydantic
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent

client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key=sys.argv[2])
GREEDY = {"model": "chat", "temperature": 0, "max_tokens": 60}


def user(text: str) -> list:
    return [{"role": "user", "content": text}]


class Person(pydantic.BaseModel):
    name: str
    age: int


class Temperature(pydantic.BaseModel):
    """Get the temperature in a city."""

    city: str


class Client(unittest.TestCase):
    def test_chat_and_stream(self) -> None:
        messages = user("What is the capital of France?")
        whole = client.chat.completions.create(messages=messages, logprobs=True, top_logprobs=2, **GREEDY)
        ChatCompletion.model_validate(whole.to_dict())
        choice = whole.choices[0]
        self.assertIn("Paris", choice.message.content)
        self.assertEqual(bytes(b for p in choice.logprobs.content for b in p.bytes).decode(), choice.message.content)

        options = {"include_usage": True}
        chunks = list(client.chat.completions.create(messages=messages, stream=True, stream_options=options, **GREEDY))
        for chunk in chunks:
            ChatCompletionChunk.model_validate(chunk.to_dict())
        self.assertEqual("".join(c.choices[0].delta.content for c in chunks[:-1]), choice.message.content)
        self.assertEqual(chunks[-1].usage.total_tokens, whole.usage.total_tokens)
        self.assertGreater(chunks[-1].usage.prompt_tokens_details.cached_tokens, 0)

    def test_tool_round_trip(self) -> None:
        messages = user("What is the temperature in Paris?")
        tools = [openai.pydantic_function_tool(Temperature, name="get_temperature")]
        with client.chat.completions.stream(messages=messages, tools=tools, tool_choice="required", **GREEDY) as stream:
            message = stream.get_final_completion().choices[0].message
        call = message.tool_calls[0]
        self.assertEqual(call.function.parsed_arguments, Temperature(city="Paris"))
        messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "It is 23 degrees in Paris."}]
        answer = client.chat.completions.create(messages=messages, tools=tools, **GREEDY).choices[0].message.content
        print(call.function.name, call.function.arguments, "->", answer)
        self.assertIn("23", answer)

    def test_schema(self) -> None:
        messages = user("Ada is 36 years old. Give her name and age as JSON.")
        reply = client.chat.completions.parse(messages=messages, response_format=Person, **GREEDY)
        self.assertEqual(reply.choices[0].message.parsed, Person(name="Ada", age=36))

    def test_completion(self) -> None:
        reply = client.completions.create(prompt="1, 2, 3, 4,", stop=" 7", logprobs=1, **GREEDY)
        Completion.model_validate(reply.to_dict())
        self.assertEqual((reply.choices[0].text, reply.choices[0].finish_reason), (" 5, 6,", "stop"))

    def test_embeddings(self) -> None:
        packed = client.embeddings.create(model="embed", input=["A cat."])  # the client asks for base64
        floats = client.embeddings.create(model="embed", input="A cat.", encoding_format="float")
        self.assertEqual(len(packed.data[0].embedding), 384)
        for a, b in zip(packed.data[0].embedding, floats.data[0].embedding, strict=True):
            self.assertAlmostEqual(a, b, places=7)

    def test_rerank(self) -> None:
        documents = ["Stocks fell.", {"text": "Paris is the capital of France."}, "France exports cheese."]
        body = {"model": "rerank", "query": "capital of France", "documents": documents, "top_n": 2}
        results = client.post("/rerank", body=body, cast_to=object)["results"]
        self.assertEqual([r["index"] for r in results], [1, 2])

    def test_models(self) -> None:
        self.assertEqual([m.id for m in client.models.list()], ["chat", "embed", "rerank"])

    def test_errors(self) -> None:
        with self.assertRaises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()
        with self.assertRaises(openai.NotFoundError):
            client.models.retrieve("unknown")
        with self.assertRaises(openai.BadRequestError) as caught:
            client.chat.completions.create(messages=user("word " * 9000), stream=True, **GREEDY)
        self.assertEqual(caught.exception.code, "context_length_exceeded")


class Responses(unittest.TestCase):
    def ask(self, **request: Any) -> Response:
        """Asks both whole and as a stream, which must agree, and holds each to the client's types."""
        request |= {"model": "chat", "temperature": 0, "max_output_tokens": 60}
        whole = client.responses.create(**request)
        Response.model_validate(whole.to_dict())
        deltas = ""
        for event in client.responses.create(stream=True, **request):
            pydantic.TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
            deltas += getattr(event, "delta", "")
        self.assertEqual(deltas, whole.output_text or whole.output[0].arguments)
        self.assertEqual(event.response.usage.total_tokens, whole.usage.total_tokens)
        return whole

    def test_text_and_count(self) -> None:
        question = {"instructions": "Be brief.", "input": "What is the capital of France?"}
        response = self.ask(**question)
        self.assertIn("Paris", response.output_text)
        counted = client.responses.input_tokens.count(model="chat", **question)
        self.assertEqual(counted.input_tokens, response.usage.input_tokens)

    def test_tool_round_trip(self) -> None:
        items = user("What is the temperature in Paris?")
        function = openai.pydantic_function_tool(Temperature, name="get_temperature")["function"]
        tools = [{"type": "function", **function}, {"type": "web_search"}]
        call = self.ask(input=items, tools=tools, tool_choice="required").output[0]
        self.assertEqual(Temperature.model_validate_json(call.arguments), Temperature(city="Paris"))
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "It is 23 degrees in Paris."}]
        self.assertIn("23", self.ask(input=items, tools=tools).output_text)

    def test_schema(self) -> None:
        question = "Ada is 36 years old. Give her name and age as JSON."
        with client.responses.stream(model="chat", input=question, text_format=Person, temperature=0) as stream:
            self.assertEqual(stream.get_final_response().output_parsed, Person(name="Ada", age=36))

    def test_errors(self) -> None:
        with self.assertRaises(openai.BadRequestError) as caught:
            client.responses.create(model="chat", input="Go on.", previous_response_id="resp_1")
        self.assertEqual(caught.exception.param, "previous_response_id")


unittest.main(argv=sys.argv[:1])
