"""The grammar of ids, names and blackboard keys."""

import re

ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
LABEL = re.compile(r"[^\x00-\x1f\x7f]{1,128}")  # Channels, threads and capabilities.

_SEGMENT = r"(?!\.\.?(?:/|\Z))[\w.:@+=~-]+"
KEY = re.compile(rf"(?=.{{1,256}}\Z){_SEGMENT}(?:/{_SEGMENT})*")
KEY_PREFIX = re.compile(r"[\w.:@+=~/-]{0,256}")

GRAMMAR = {
    ID: "1 to 64 letters, digits, `_` and `-`",
    NAME: "1 to 64 letters, digits, `_`, `.` and `-`, not starting with `.` or `-`",
    LABEL: "1 to 128 characters, none of them a control character",
    KEY: "at most 256 characters: parts of letters, digits and `_.:@+=~-`, joined by `/`",
    KEY_PREFIX: "at most 256 letters, digits, `/` and `_.:@+=~-`",
}
