"""Fuzz the scanner: no crash, and the same output and findings for any chunking.

pip install atheris
python fuzz/fuzz_scanner.py -max_total_time=180 -timeout=10 -len_control=0 -max_len=256
"""

import sys

import atheris

with atheris.instrument_imports(include=["handoff_filters"]):
    from handoff_filters import Redactor, render
    from handoff_filters.tools.examples import fill

REDACTOR = Redactor()
KNOWN = "plum-otter-7391"
OPTIONS = [{}, {"strict": True}, {"values": [KNOWN]}, {"guarded": [KNOWN]}]

# Random bytes would seldom get past an anchor, so the input also picks from these.
RULES = REDACTOR.rule_set.rules
SAMPLES = [fill(example)[0] for rule in RULES for example in rule.examples]
GLUE = [*" \n\"'\\%=:@[.\x1b\u200b", "\\n", "\\u00", "\x1b[0m", "[REDACTED:jwt]", KNOWN, "a" * 500]
GLUE += [" for ", " is ", "value", "type", '", "', "(", ">", "&quot;"]
GLUE += [anchor for rule in RULES if rule.general for anchor in rule.anchors[:3]]


def scan(text, size, options):
    scanner = REDACTOR.scanner(**options)
    pieces = [p for at in range(0, len(text), size) for p in scanner.feed(text[at : at + size])]
    return render(pieces), render(scanner.close()), scanner.findings


def check(data):
    source = atheris.FuzzedDataProvider(data)
    options, size = source.PickValueInList(OPTIONS), source.ConsumeIntInRange(1, 40)
    text = ""
    while source.remaining_bytes() and len(text) < 1500:
        kind = source.ConsumeIntInRange(0, 3)
        if kind == 0:
            text += source.ConsumeUnicode(6)
        elif kind == 1:
            text += source.PickValueInList(SAMPLES)[: source.ConsumeIntInRange(1, 255)]
        else:
            text += source.PickValueInList(GLUE)
    assert scan(text, size, options) == scan(text, len(text) + 1, options)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
