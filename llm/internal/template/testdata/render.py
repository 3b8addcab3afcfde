"""Renders each template of a JSON list on stdin with jinja2, set up as transformers sets it up."""

import json
import sys

from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment


def tojson(value: object, ensure_ascii: bool = False, **options: object) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def render(source: str, variables: dict) -> str | None:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
    environment.filters["tojson"] = tojson
    try:
        return environment.from_string(source).render(variables)
    except Exception:  # noqa: BLE001 (any failure is a result to compare)
        return None


job = json.load(sys.stdin.buffer)
json.dump([render(source, job["variables"]) for source in job["sources"]], sys.stdout)
