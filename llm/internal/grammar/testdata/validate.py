"""Reads a schema and its texts from each line, and prints the texts that are not valid."""

import json
import sys
from decimal import Decimal

import jsonschema

for line in sys.stdin:
    case = json.loads(line)
    schema = json.loads(case["Schema"], parse_float=Decimal)  # so that multipleOf is exact
    kind = jsonschema.validators.validator_for(schema)
    assert {"date-time", "duration", "hostname", "uri"} <= kind.FORMAT_CHECKER.checkers.keys() or "$schema" in schema
    validator = kind(schema, format_checker=kind.FORMAT_CHECKER)
    for text in case["Texts"]:
        for error in validator.iter_errors(json.loads(text, parse_float=Decimal)):
            print(case["Name"], text, error.message[:200])
