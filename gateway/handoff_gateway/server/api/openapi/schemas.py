"""JSON Schema from the msgspec types, under names that suit a code generator."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import msgspec

from handoff_gateway.protocol import events, requests

Schema: TypeAlias = dict[str, Any]

# msgspec puts the module into a name that two types share, such as `Chunk`.
_QUALIFIED = re.compile(r"handoff_gateway[._]+protocol[._]+(request|event)s[._]+(\w+)")


def generate(types: Sequence[Any], location: str) -> tuple[list[Schema], dict[str, Schema]]:
    """A schema for each type, and the named ones that they refer to under `location`."""
    generated = msgspec.json.schema_components(types, ref_template=location + "/{name}")
    text = msgspec.json.encode(generated).decode()
    schemas, named = msgspec.json.decode(_QUALIFIED.sub(lambda m: m[2] + m[1].title(), text))
    for name, schema in named.items():
        schema["title"] = name
    return schemas, named


@cache
def frame_schema() -> Schema:
    (request, event), named = generate([requests.Request, events.Event], "#/$defs")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Frame",
        "description": "One frame of the handoff-gateway protocol.",
        "anyOf": [{"$ref": "#/$defs/Request"}, {"$ref": "#/$defs/Event"}],
        "$defs": {
            "Request": {"description": requests.__doc__, **request},
            "Event": {"description": events.__doc__, **event},
            **named,
        },
    }
