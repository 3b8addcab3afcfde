"""Draws constrained samples from the server at argv[1], with the key argv[2], and validates each."""

import collections
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from pathlib import Path

import jsonschema
import openai


def record(**properties: dict) -> dict:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def array(items: dict, **keywords: int) -> dict:
    return {"type": "array", "items": items, **keywords}


def string(**keywords: object) -> dict:
    return {"type": "string", **keywords}


SCHEMAS = [
    {"type": "object"},
    {"type": "boolean"},
    {"type": "number", "exclusiveMinimum": -0.5, "maximum": 2.25},
    {"enum": ["red", "größe", None, 3, [1]]},
    string(minLength=5, maxLength=20),
    string(pattern=r"^[A-Z]{2}-\d{3,5}$"),
    string(pattern="^[α-ω一-三]{2,6}$"),
    array({"type": "integer", "minimum": 10, "maximum": 99}, minItems=2, maxItems=5),
    array(array({"type": "number"}, maxItems=2), maxItems=2),
    {"type": "array", "prefixItems": [string(), {"type": "integer"}], "items": False, "minItems": 2},
    record(name=string(), age={"type": "integer", "minimum": 0, "maximum": 120}),
    record(day=string(format="date"), host=string(format="ipv4")),
    record(id=string(format="uuid")),
    record(mail=string(format="email"), note={"type": ["string", "null"]}),
    record(pet=record(kind={"enum": ["cat", "dog"]}, tags=array(string(maxLength=8), maxItems=2))),
    {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"type": "null"}, "c": {"type": "number"}}},
    {"type": "object", "additionalProperties": {"type": "integer"}},
    record(value={"type": "integer"}, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
    {"oneOf": [record(kind={"const": "circle"}, radius={"type": "number"}), record(kind={"const": "dot"})]},
    {"$defs": {"small": {"type": "integer", "maximum": 9}}, "allOf": [{"$ref": "#/$defs/small"}, {"minimum": 3}]},
]

# The field types of zod and pydantic, but for the patterns that Python cannot read.
table = Path(__file__).parents[3] / "llm/internal/grammar/testdata/fields.tsv"
FIELDS = [line.split("\t")[1] for line in table.read_text().splitlines() if "\t" in line and r"\\p{" not in line]

client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key=sys.argv[2])


def draw(seed: int, text: str, as_tool: bool, n: int) -> list[str]:
    """Validates n answers, or the arguments of n calls, and returns how each finished."""
    how: dict = {"response_format": {"type": "json_schema", "json_schema": {"name": "f", "schema": json.loads(text)}}}
    if as_tool:
        tool = {"type": "function", "function": {"name": "f", "parameters": json.loads(text)}}
        how = {"tools": [tool], "tool_choice": "required"}
    messages = [{"role": "user", "content": "Make up some JSON."}]
    reply = client.chat.completions.create(model="chat", messages=messages, seed=seed, n=n, max_tokens=80, **how)
    schema = json.loads(text, parse_float=Decimal)  # so that multipleOf is exact
    kind = jsonschema.validators.validator_for(schema)
    for choice in reply.choices:
        if choice.finish_reason != "length":
            answer = choice.message.tool_calls[0].function.arguments if as_tool else choice.message.content
            kind(schema, format_checker=kind.FORMAT_CHECKER).validate(json.loads(answer, parse_float=Decimal))
    return [choice.finish_reason for choice in reply.choices]


def check(name: str, cases: list[tuple[str, bool, int]], least: int) -> None:
    with ThreadPoolExecutor(4) as pool:
        drawn = pool.map(lambda seed, case: draw(seed, *case), range(len(cases)), cases)
        finishes = collections.Counter(finish for each in drawn for finish in each)
    cut = finishes.pop("length", 0)
    print(f"{name}: {finishes.total()} validate, and {cut} reached the length limit")
    assert finishes.total() >= least


check("keywords", [(json.dumps(schema), False, 5) for schema in SCHEMAS], 75)
check("fields", [(text, as_tool, 2 if as_tool else 3) for text in FIELDS for as_tool in (False, True)], 500)
