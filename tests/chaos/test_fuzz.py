"""The fuzz harnesses on seeded input, so that they keep working. This needs no Atheris."""

import random

import pytest

from fuzz import fuzz_dialects, fuzz_http, fuzz_session, fuzz_socket


@pytest.mark.parametrize(
    ("harness", "runs"),
    [(fuzz_session, 100), (fuzz_http, 40), (fuzz_socket, 50), (fuzz_dialects, 1000)],
)
def test_harness_finds_nothing(harness, runs):
    with harness.target() as test_one_input:
        for seed in range(runs):
            test_one_input(random.Random(seed).randbytes(256))
