"""Parts that a user's machine may lack. A test skips without one, except in CI, where it fails."""

import importlib
import os
import shutil

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def program(*names):
    """The path of the first of these programs that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    return missing(f"{names[0]} is not installed")


def module(name):
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        return missing(f"{name} is not installed")
