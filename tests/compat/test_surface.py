"""The public surface may only grow. An addition needs no change to `released/`."""

import click
import pytest

from tests.compat import surface
from tests.compat.client import Client
from tests.compat.release import RELEASED
from tests.compat.surface import Surface, breaks
from tests.support import needs
from tests.support.process import GatewayProcess


def released(name):
    return Surface.parse((RELEASED / name).read_text())


def test_the_released_surface_is_whole(tmp_path):
    with GatewayProcess(tmp_path) as gateway:
        today = surface.of_gateway(Client(gateway.url, gateway.operator_token))
    assert breaks(released("surface.txt"), today) == []


@pytest.mark.frameworks
def test_the_released_integrations_are_whole():
    for module in surface.FRAMEWORKS.values():
        needs.module(module)
    assert breaks(released("integrations.txt"), surface.of_integrations()) == []


def changes(add, before, after):
    old, new = Surface(), Surface()
    add(old, "f", before)
    add(new, "f", after)
    return breaks(Surface.parse(old.text()), new)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (lambda a, b=0, c=0, *, d=0: 0, []),
        (lambda a=0, b=0: 0, []),
        (lambda a: 0, ["f(b) is gone"]),
        (lambda a, c=0: 0, ["f(b) is gone"]),
        (lambda a, c=0, b=0: 0, ["f(b) is no longer: argument 2"]),
        (lambda a, /, b=0: 0, ["f(a) is no longer: keyword"]),
        (lambda a, b: 0, ["f(b) is now required"]),
        (lambda a, b=0, *, c: 0, ["f(c) is now required"]),
    ],
)
def test_which_changes_break_a_function(after, expected):
    assert changes(surface.add_function, lambda a, b=0: 0, after) == expected


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([click.Option(["--to", "-t"]), click.Option(["--new"])], []),
        ([click.Option(["--target"])], ["f --to is gone"]),
        ([click.Option(["--to"], is_flag=True)], ["f --to is no longer: value"]),
        ([click.Option(["--to"]), click.Argument(["file"])], ["f <1> is now required"]),
    ],
)
def test_which_changes_break_a_command(after, expected):
    before = click.Command("f", params=[click.Option(["--to"])])
    assert changes(surface.add_command, before, click.Command("f", params=after)) == expected


def fields(*required, **properties):
    return {"properties": {"a": {"enum": ["x"]}} | properties, "required": required}


@pytest.mark.parametrize(
    ("is_input", "after", "expected"),
    [
        (True, fields(a={"enum": ["x", "y"]}, b=fields("a")), []),
        (True, fields("a", a={"enum": ["y"]}), ["f.a is no longer: =x"]),
        (True, fields("a", "b", b={}), ["f.b is now required"]),
        (False, fields("a", "b", b={}), []),
        (False, fields(), ["f.a is no longer: always"]),
    ],
)
def test_which_changes_break_a_schema(is_input, after, expected):
    def add(into, subject, schema):
        surface.add_schema(into, subject, schema, schema, is_input)

    assert changes(add, fields("a"), after) == expected
