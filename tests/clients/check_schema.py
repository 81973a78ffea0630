"""check_schema.py SCHEMA FILE...: validates TOML files against a JSON Schema."""

import json
import sys
import tomllib
from pathlib import Path

from jsonschema import Draft7Validator

schema = json.loads(Path(sys.argv[1]).read_text())
Draft7Validator.check_schema(schema)
for file in sys.argv[2:]:
    Draft7Validator(schema).validate(tomllib.loads(Path(file).read_text()))
    print("valid:", file)
