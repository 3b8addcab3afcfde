"""Draws 200 constrained samples from the server at argv[1], with the key argv[2], and validates each."""

import collections
import json
import sys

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

client = openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2])
finishes = collections.Counter()
for seed, schema in enumerate(SCHEMAS):
    reply = client.chat.completions.create(
        model="chat",
        messages=[{"role": "user", "content": "Make up some JSON."}],
        response_format={"type": "json_schema", "json_schema": {"name": "sample", "schema": schema}},
        temperature=1,
        seed=seed,
        n=10,
        max_tokens=64,
    )
    for choice in reply.choices:
        finishes[choice.finish_reason] += 1
        if choice.finish_reason != "length":
            jsonschema.validate(json.loads(choice.message.content), schema, format_checker=jsonschema.FormatChecker())
print(f"{finishes['stop']} validate, and {finishes['length']} reached the length limit")
assert finishes.total() == 200 and finishes["stop"] >= 150
