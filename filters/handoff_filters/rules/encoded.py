"""Credentials inside base64 and hex.

The stream is never decoded. Each distinctive anchor is encoded once, and the text after such an
anchor is decoded only when it turns up.
"""

import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterator
from dataclasses import replace

from handoff_filters.rules.rule import Confidence, Rule, Value

HEX = -1  # In place of a base64 alignment.

_BASE64 = "[A-Za-z0-9+/_-]"
_HEX = "[0-9A-Fa-f]"
_URL_SAFE = str.maketrans("+/", "-_")
_STANDARD = str.maketrans("-_", "+/")
_SAMPLE = 128  # Bytes decoded to judge by: enough for a lead and the start of any value.


def spellings(text: str) -> Iterator[tuple[str, int]]:
    """How `text` reads inside a longer encoded text, each with its alignment.

    Base64 has three alignments. Each loses the characters at its edges that share bits with a
    neighbour.
    """
    data = text.encode("utf-8", "surrogatepass")
    for alignment in range(3):
        whole = b2a_base64(bytes(alignment) + data).decode()
        core = whole[-(-alignment * 4 // 3) : (alignment + len(data)) * 4 // 3]
        yield core, alignment
        if "+" in core or "/" in core:
            yield core.translate(_URL_SAFE), alignment
    yield data.hex(), HEX


def _step(alphabet: str) -> str:
    """One more character, perhaps after the line break that `base64`, OpenSSL or `xxd` puts in."""
    full_line = rf"(?<=(?<!{alphabet})(?:{alphabet}{{76}}|{alphabet}{{64}}|{alphabet}{{60}}))"
    return rf"(?:{alphabet}|{full_line}\r?\n{alphabet})"


def _decode(encoded: str, alignment: int) -> bytes:
    """The bytes from the anchor's first on. That first one may be garbled."""
    encoded = re.sub(
        f"(?s)(?!{_HEX if alignment == HEX else _BASE64}).+", "", "".join(encoded.split())
    )
    if alignment == HEX:
        return bytes.fromhex(encoded[: len(encoded) // 2 * 2])
    padded = "A" * -(-alignment * 4 // 3) + encoded.translate(_STANDARD)
    return a2b_base64(padded[: len(padded) - (len(padded) % 4 == 1)] + "==")[alignment:]


def encoded_rule(rule: Rule, anchor: str, spelling: str, alignment: int) -> Rule:
    """A rule that fires where `rule` would on the decoded text, and hides the rest of the run."""

    def decode(encoded: str) -> str:
        decoded = _decode(spelling + encoded, alignment)
        return decoded[len(anchor.encode()) :].decode("latin-1")

    def check(value: Value) -> Confidence | None:
        text = anchor + decode(value.text)
        place = rule.locate(text, len(anchor), final=True)
        verdict = place and rule.judge(text, 0, place[0], final=True)
        return verdict[1] if isinstance(verdict, tuple) else None

    alphabet, sample = (_HEX, _SAMPLE * 2) if alignment == HEX else (_BASE64, _SAMPLE * 4 // 3)
    return replace(
        rule,
        anchors=(spelling,),
        ignore_case=alignment == HEX,
        word_start=False,
        behind="",
        lead="",
        value=f"{_step(alphabet)}{{12,{sample}}}+",
        tail="",
        stop="",
        more=f"{_step(alphabet)}{{1,128}}+|={{1,2}}",
        cut_off=12,
        check=check,
        plain_anchor=anchor,
        decode=decode,
    )
