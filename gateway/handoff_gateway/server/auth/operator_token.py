"""The operator's token: from the environment, or a file that the first start writes."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from handoff_filters.text import read_text
from handoff_gateway.config import ConfigError
from handoff_gateway.core.tokens import new_token

FILE_NAME = "operator.token"
VARIABLE = "HANDOFF_OPERATOR_TOKEN"  # Lets gateways on several machines share one.
_MIN_LENGTH = 20


def ensure_operator_token(data_dir: Path) -> str:
    path = data_dir / FILE_NAME
    try:
        if not os.environ.get(VARIABLE) and not path.exists():
            write_once(path, new_token())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    return read_operator_token(data_dir)


def read_operator_token(data_dir: Path) -> str:
    path = data_dir / FILE_NAME
    given = os.environ.get(VARIABLE)
    try:
        token = (given or read_text(path)).strip()
    except ValueError as error:
        raise ConfigError(f"cannot read the operator's token: {error}") from None
    if len(token) < _MIN_LENGTH or not (token.isascii() and token.isprintable()):
        raise ConfigError(
            f"the operator's token in {VARIABLE if given else path} must be one line of"
            f" {_MIN_LENGTH} or more ASCII characters"
        )
    return token


def write_once(path: Path, line: str) -> None:
    """Whole or not at all, and the first wins if several workers start at once."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Its mode is 0600.
        draft.write(line + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
