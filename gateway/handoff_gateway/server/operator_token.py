"""The operator's token: from the environment, or a file that the first start writes."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from handoff_gateway.config import ConfigError
from handoff_gateway.core.tokens import new_token

FILE_NAME = "operator.token"
VARIABLE = "HANDOFF_OPERATOR_TOKEN"  # Lets gateways on several machines share one.
_MIN_LENGTH = 20


def ensure_operator_token(data_dir: Path) -> str:
    path = data_dir / FILE_NAME
    token = os.environ.get(VARIABLE)
    source = VARIABLE if token else path
    if not token:
        try:
            if not path.exists():
                _create(path)
            token = path.read_text("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ConfigError(f"cannot use {path}: {error.strerror}") from None
    if len(token) < _MIN_LENGTH:
        raise ConfigError(f"the operator token in {source} is under {_MIN_LENGTH} characters")
    return token


def _create(path: Path) -> None:
    """Whole or not at all, and the first wins if several workers start at once."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:  # Its mode is 0600.
        draft.write(new_token() + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
