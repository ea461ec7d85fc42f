from concurrent.futures import ThreadPoolExecutor

import pytest

from handoff_filters import Redactor
from handoff_gateway.config import ConfigError
from handoff_gateway.server.auth.installation import FILE_NAME, VARIABLE, ensure_secret
from tests.support.secrets import leaks, random_text


def test_workers_that_start_together_agree_on_a_private_file(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        secrets = list(pool.map(ensure_secret, [tmp_path / "data"] * 8))
    assert len({secret.fingerprint("value") for secret in secrets}) == 1
    (path,) = (tmp_path / "data").iterdir()
    assert path.stat().st_mode & 0o777 == 0o600
    text = path.read_text().strip()
    assert not leaks(text, secrets[0].guarded_by(Redactor()).redact(f"see {text}"))


def test_the_variable_comes_first_and_is_guarded(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, own := random_text(30))
    one, two = ensure_secret(tmp_path / "one"), ensure_secret(tmp_path / "two")
    assert one.handle("ann", "value") == two.handle("ann", "value")
    assert one.derive_key("loans") != one.derive_key("other")
    assert not list(tmp_path.iterdir())
    assert not leaks(own, one.guarded_by(Redactor()).redact(f"see {own}"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_secret(tmp_path, encoding):
    first, path = ensure_secret(tmp_path), tmp_path / FILE_NAME
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode(encoding))
    assert ensure_secret(tmp_path).fingerprint("value") == first.fingerprint("value")


def test_a_short_secret_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, "short")
    with pytest.raises(ConfigError, match="HANDOFF_SECRET must be one line of 16"):
        ensure_secret(tmp_path)


def test_a_directory_that_cannot_be_written_gives_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    one, two = (ensure_secret(tmp_path / "file" / "data") for _ in range(2))
    assert one.handle("ann", "value") != two.handle("ann", "value")
    assert "handles will change with a restart" in caplog.text
