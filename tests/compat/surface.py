"""The public surface as facts, and what counts as breaking one.

A fact is a subject and its traits, on one line: `python handoff_gateway.connect(url): argument 1,
keyword, required`. Subjects are named as a user meets them, never by a module or class behind
them, so code can move freely.
"""

import ast
import asyncio
import importlib
import inspect
import re
import textwrap
import typing
from contextlib import suppress

import click
import msgspec

import handoff_gateway
from handoff_gateway import sync
from handoff_gateway.cli import main
from handoff_gateway.config import Config
from handoff_gateway.protocol.errors import Close, Code

# The one trait that may be lost, and not gained: it is a demand on the user.
REQUIRED = "required"
FRAMEWORKS = {
    "adk": "google.adk",
    "ag2": "ag2",
    "langgraph": "langgraph",
    "openai_agents": "agents",
}
# The library makes these, so their constructors are not public.
_NOT_CONSTRUCTED = {"Agent", "ByteStream", "Handoff", "Scanner", "Stream", "Task", "Tool"}


class Surface:
    """Each subject's traits, and the subject that it is a part of."""

    def __init__(self):
        self.traits = {}
        self.owners = {}

    def add(self, subject, *traits, owner=None):
        self.traits.setdefault(subject, set()).update(filter(None, traits))
        self.owners.setdefault(subject, owner)

    def text(self):
        return "".join(
            f"{subject}: {', '.join(sorted(traits))}\n" if traits else f"{subject}\n"
            for subject, traits in sorted(self.traits.items())
        )

    @classmethod
    def parse(cls, text):
        surface = cls()
        for line in text.splitlines():
            subject, _, traits = line.partition(": ")
            surface.add(subject, *traits.split(", "))
        return surface


def breaks(released, today):
    """What a program written against `released` could trip over."""
    found = []
    for subject, traits in released.traits.items():
        if subject not in today.traits:
            found.append(f"{subject} is gone")
        elif lost := traits - today.traits[subject] - {REQUIRED}:
            found.append(f"{subject} is no longer: {', '.join(sorted(lost))}")
    for subject, traits in today.traits.items():
        is_new_demand = REQUIRED in traits - released.traits.get(subject, set())
        if is_new_demand and today.owners[subject] in released.traits:
            found.append(f"{subject} is now required")
    return found


def of_gateway(client):
    """All but the integrations. `client` is the operator's, on a running gateway."""
    surface = Surface()
    for module in ("handoff_filters", "handoff_gateway", "handoff_gateway.sync"):
        add_module(surface, importlib.import_module(module))
    _add_boards(surface, client)
    add_command(surface, "command handoff-gateway", main)
    _add_frames(surface, client.get("/v1/schema.json"))
    _add_routes(surface, client.get("/openapi.json"))
    client.post("/v1/handoffs", to="jobs", summary="Shows the labels", mode="pull", data=1)
    _add_metrics(surface, client.text("GET", "/metrics"))
    config = msgspec.json.schema(Config)
    add_schema(surface, "config ", config, config, is_input=True)
    for code in Code:
        surface.add(f"error {code.value}", f"status {code.status}", code.retryable and "retryable")
    for close in Close:
        surface.add(f"close {close.value}")
    return surface


def of_integrations():
    surface = Surface()
    for name in FRAMEWORKS:
        add_module(surface, importlib.import_module(f"handoff_gateway.integrations.{name}"))
    return surface


def add_module(surface, module):
    public = {name: getattr(module, name) for name in module.__all__}
    for name, value in public.items():
        subject = f"python {module.__name__}.{name}"
        if inspect.isclass(value):
            _add_class(surface, subject, value, public.values())
        elif inspect.isfunction(value):
            add_function(surface, subject, value)
        else:
            surface.add(subject)


def _add_class(surface, subject, cls, public):
    _add_members(surface, subject, cls)
    for base in cls.__mro__[1:-1]:
        if base in public or base.__module__ == "builtins":
            surface.add(subject, f"a {base.__name__}")
    if cls.__name__ not in _NOT_CONSTRUCTED:
        with suppress(ValueError):  # An exception with no constructor has no signature.
            parameters = inspect.signature(cls).parameters.values()
            _add_parameters(surface, subject, parameters, cls)


def add_function(surface, subject, function, is_method=False):
    is_async = inspect.iscoroutinefunction(function)
    surface.add(subject, "awaited" if is_async else "called")
    parameters = [*inspect.signature(function).parameters.values()]
    _add_parameters(surface, subject, parameters[is_method:], function)


def _add_parameters(surface, owner, parameters, source):
    for position, parameter in enumerate(parameters, 1):
        kind, annotation = parameter.kind, parameter.annotation
        if kind is parameter.VAR_KEYWORD and isinstance(annotation, str):
            try:
                annotation = eval(annotation, vars(inspect.getmodule(source)))
            except NameError:
                continue  # Known to type checkers only: `Subtask` takes the options of `hand_off`.
        if typing.get_origin(annotation) is typing.Unpack:
            (options,) = typing.get_args(annotation)
            for name in options.__annotations__:
                required = name in options.__required_keys__ and REQUIRED
                surface.add(f"{owner}({name})", "keyword", required, owner=owner)
        elif kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            surface.add(f"{owner}({'*' if kind is parameter.VAR_POSITIONAL else '**'})")
        else:
            surface.add(
                f"{owner}({parameter.name})",
                kind is not parameter.KEYWORD_ONLY and f"argument {position}",
                kind is not parameter.POSITIONAL_ONLY and "keyword",
                parameter.default is parameter.empty and REQUIRED,
                owner=owner,
            )


def _add_members(surface, owner, cls):
    surface.add(owner, "class")
    protocols = ("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__")
    for base in cls.__mro__:
        if not base.__module__.startswith("handoff_"):
            continue
        for name in {*vars(base), *inspect.get_annotations(base), *_assigned_to_self(base)}:
            if name.startswith("_") and name not in protocols:
                continue
            member = getattr(cls, name, None)
            if inspect.isfunction(member) or inspect.ismethod(member):
                is_method = inspect.isfunction(inspect.getattr_static(cls, name))
                add_function(surface, f"{owner}.{name}", member, is_method)
            else:
                surface.add(f"{owner}.{name}", "attribute")


def _assigned_to_self(cls):
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                yield node.attr


def _add_boards(surface, client):
    """`agent.board` is public, and its class is not exported."""

    async def async_board():
        async with handoff_gateway.connect(client.url, token=client.token) as agent:
            return agent.board

    _add_members(surface, "python handoff_gateway.Agent.board", type(asyncio.run(async_board())))
    with sync.connect(client.url, token=client.token) as agent:
        _add_members(surface, "python handoff_gateway.sync.Agent.board", type(agent.board))


def add_command(surface, subject, command):
    surface.add(subject)
    position = 0
    for parameter in command.params:
        traits = [f"takes {choice}" for choice in getattr(parameter.type, "choices", ())]
        traits += [
            parameter.required and REQUIRED,
            (parameter.multiple or parameter.nargs < 0) and "repeats",
            parameter.envvar and f"from {parameter.envvar}",
        ]
        if isinstance(parameter, click.Argument):
            position += 1
            names = [f"<{position}>"]
            traits.append(f"named {parameter.name}")
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            traits.append("switch" if parameter.is_flag else "value")
        for name in names:
            surface.add(f"{subject} {name}", *traits, owner=subject)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            add_command(surface, f"{subject} {name}", command.get_command(context, name))


def add_schema(surface, subject, schema, document, is_input, inside=()):
    """A required field is a demand in what users send, and a promise in what they get."""
    if reference := schema.get("$ref"):
        if reference not in inside:
            target = _resolve(schema, document)
            add_schema(surface, subject, target, document, is_input, (*inside, reference))
        return
    surface.add(subject.strip(), schema.get("type"), *_values(schema))
    for choice in [*schema.get("anyOf", ()), *schema.get("oneOf", ())]:
        add_schema(surface, subject, choice, document, is_input, inside)
    prefix = subject if subject.endswith(" ") else f"{subject}."
    parts = {f"{subject}[]": schema.get("items"), f"{prefix}*": schema.get("additionalProperties")}
    for name, field in schema.get("properties", {}).items():
        required = name in schema.get("required", ()) and (REQUIRED if is_input else "always")
        surface.add(prefix + name, required, owner=subject.strip())
        parts[prefix + name] = field
    for name, part in parts.items():
        if part and isinstance(part, dict):
            add_schema(surface, name, part, document, is_input, inside)


def _values(schema):
    return [f"={value}" for value in schema.get("enum", ())]


def _resolve(schema, document):
    if "$ref" not in schema:
        return schema
    for step in schema["$ref"].split("/")[1:]:
        document = document[step]
    return document


def _add_frames(surface, document):
    for kind in ("Request", "Event"):
        for name, reference in document["$defs"][kind]["discriminator"]["mapping"].items():
            subject = f"frame {kind.lower()} {name}"
            add_schema(surface, subject, {"$ref": reference}, document, kind == "Request")


def _add_routes(surface, document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            # A client never sees the name of a path's parameter.
            route = f"route {method.upper()} {re.sub(r'{[^}]*}', '{}', path)}"
            surface.add(route)
            for parameter in operation.get("parameters", ()):
                parameter = _resolve(parameter, document)
                if parameter["in"] != "path":
                    subject = f"{route} {parameter['in']} {parameter['name']}"
                    surface.add(subject, parameter.get("required") and REQUIRED, owner=route)
                    add_schema(surface, subject, parameter["schema"], document, is_input=True)
            if body := operation.get("requestBody"):
                required = body.get("required") and REQUIRED
                surface.add(f"{route} body", required, *body["content"], owner=route)
                for content in body["content"].values():
                    schema = content.get("schema", {})
                    add_schema(surface, f"{route} body", schema, document, is_input=True)
            for status, response in operation["responses"].items():
                if status != "default":
                    _add_response(surface, f"{route} {status}", response, document)


def _add_response(surface, subject, response, document):
    contents = _resolve(response, document).get("content", {})
    surface.add(subject, *contents)
    schema = _resolve(contents.get("application/json", {}).get("schema", {}), document)
    if frames := schema.get("properties", {}).get("type", {}).get("enum"):
        surface.add(subject, *(f"frame {name}" for name in frames))  # Its fields are listed once.
    else:
        add_schema(surface, subject, schema, document, is_input=False)


def _add_metrics(surface, exposition):
    for line in exposition.splitlines():
        if declared := re.fullmatch(r"# TYPE (\w+) (\w+)", line):
            name, kind = declared.groups()
            is_ours = name.startswith("handoff_")  # The others depend on the platform.
            if is_ours:
                surface.add(f"metric {name}", kind)
        elif not line.startswith("#") and is_ours:
            surface.add(f"metric {name}", *(f"by {by}" for by in re.findall(r'(\w+)="', line)))
