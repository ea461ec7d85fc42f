"""The installation's secret: from the environment, or a file that the first start writes."""

import logging
import os
from pathlib import Path

from handoff_filters.text import read_text
from handoff_gateway.config import ConfigError
from handoff_gateway.core.secret import Secret, new_secret
from handoff_gateway.server.auth.operator_token import write_once

FILE_NAME = "secret"
VARIABLE = "HANDOFF_SECRET"  # Lets gateways on several machines share one.
_LENGTHS = range(16, 129)

logger = logging.getLogger("handoff_gateway")


def ensure_secret(data_dir: Path) -> Secret:
    """Raises ConfigError for a secret that is there but cannot be used."""
    path, given = data_dir / FILE_NAME, os.environ.get(VARIABLE)
    try:
        if not given and not path.exists():
            write_once(path, new_secret())
    except OSError as error:
        logger.warning(
            "cannot write %s (%s), so handles will change with a restart, and fingerprints too;"
            " set %s to keep them",
            *(path, error.strerror, VARIABLE),
        )
        return Secret()
    try:
        text = (given or read_text(path)).strip()
    except ValueError as error:
        raise ConfigError(f"cannot read the installation's secret: {error}") from None
    if len(text) not in _LENGTHS or not (text.isascii() and text.isprintable()):
        raise ConfigError(
            f"the secret in {VARIABLE if given else path} must be one line of"
            f" {_LENGTHS[0]} to {_LENGTHS[-1]} ASCII characters"
        )
    return Secret(text)
