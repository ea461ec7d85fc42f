"""Every fast path and cache gives exactly what the plain path gives.

The plain path is a channel that is fed every chunk, with no screens. For whole values, it
scans every text twice.
"""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_filters import Finding, render
from handoff_filters.engine import RiskGate, ScanMemory, allow_values, use_memory, value_of, whole
from handoff_filters.engine.channel import Channel
from handoff_filters.engine.escapes import View
from handoff_filters.engine.known import KnownValues
from handoff_filters.engine.ruleset import RuleSet
from handoff_filters.rules.rule import GUARDED, Answers, Rule
from tests.filters.engine.streaming import LIVE, STRICT, cut
from tests.filters.engine.test_chunking import KNOWN, TEXTS, quick
from tests.support.logs import passwords

briefly = settings(quick, max_examples=40)
PLAIN = RuleSet(LIVE.rule_set.rules)
PLAIN.live_words = PLAIN.words
V, W = passwords(2)
REPEATS = st.sampled_from(
    [V, W, V[:14], V[:4], f"password={V} ", f"pwd: {W}\n", f"%{ord(V[0]):X}{V[1:]}", " and so on "]
)
MIXED = st.lists(REPEATS | TEXTS, max_size=5).map("".join)
OPTIONS = [{}, {"values": [KNOWN]}, {"guarded": [KNOWN]}]


def known_values(values=(), guarded=()):
    known = KnownValues()
    known.declare(values)
    known.declare(guarded, GUARDED)
    return known


def plainly(channel, chunk, final=False):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Rule, "screen", property(lambda _: lambda *_: True))
        patch.setattr(View, "_append_at_once", lambda _, chunk, final: chunk)
        return channel.feed(chunk, final)


def described(findings):
    return [(it, value_of(it).raw, value_of(it).credential) for it in findings]


@pytest.mark.parametrize("options", OPTIONS, ids=["none", "declared", "guarded"])
@briefly
@given(st.tuples(MIXED, MIXED), st.integers(1, 9) | st.just(70), st.booleans())
def test_each_token_gives_what_the_channel_would(options, texts, size, strict):
    scanner, known = (STRICT if strict else LIVE).scanner(**options), known_values(**options)
    channels = [Channel(name, LIVE.rule_set, known, strict) for name in "ab"]
    turns = sorted(
        (start, number, text[start : start + size])
        for number, text in enumerate(texts)
        for start in range(0, len(text), size)
    )
    pieces = []
    for _, number, chunk in turns:
        pieces += (expected := channels[number].feed(chunk))
        assert render(scanner.feed(chunk, "ab"[number])) == render(expected)
        assert scanner.held("ab"[number]) == channels[number].held
    for name, channel in zip("ab", channels, strict=True):
        pieces += (expected := channel.feed("", True))
        assert render(scanner.close(name)) == render(expected)
    assert described(scanner.findings) == described(it for it in pieces if type(it) is Finding)


@briefly
@given(MIXED, st.integers(1, 9) | st.just(70), st.booleans())
def test_screens_change_no_piece_and_hold_nothing_more(text, size, strict):
    screened = Channel("", LIVE.rule_set, KnownValues(), strict)
    plain = Channel("", PLAIN, KnownValues(), strict)
    pieces, expected = [], []
    for start in range(0, len(text) + size, size):
        chunk, final = text[start : start + size], start >= len(text)
        pieces += screened.feed(chunk, final)
        expected += plainly(plain, chunk, final)
        # Half an escape waits only while a value may follow, which a screen knows sooner.
        assert screened.held <= plain.held
        assert render(pieces) == render(expected) or plain._view.mid_escape
    assert described(it for it in pieces if type(it) is Finding) == described(
        it for it in expected if type(it) is Finding
    )


def scanned_twice(texts, options):
    known = known_values(**options)
    for text in texts:
        plainly(Channel("", PLAIN, whole._Learner(known), True), text, True)
    return [plainly(Channel("", PLAIN, known, True), text, True) for text in texts]


@pytest.mark.parametrize("batch", [61, 8192])
@briefly
@given(st.lists(MIXED, max_size=4), st.lists(st.sampled_from(OPTIONS), min_size=3, max_size=3))
def test_a_history_gives_what_scanning_it_twice_would(batch, history, turns):
    memory = ScanMemory()
    for turn, options in enumerate(turns):
        texts = history[: len(history) - 1 + turn]
        expected = scanned_twice(texts, options)
        scanner = LIVE.scanner(**options)
        use_memory(scanner, memory, "client")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(whole, "_BATCH", batch)
            assert scanner.redact_json(texts) == list(map(render, expected))
        findings = (it for pieces in expected for it in pieces if type(it) is Finding)
        assert described(scanner.findings) == described(findings)


ESCAPES = st.sampled_from([*"\\\\\\\"'nu/ ae0[m%雪", "u0041", "u200b", "u0022", "\\" * 15, "%20"])


@briefly
@given(st.lists(ESCAPES, min_size=60, max_size=200).map("".join), st.integers(0, 200))
def test_escapes_resolve_at_once_as_they_do_one_by_one(text, place):
    def mapped(chunks):
        view = View()
        for chunk in chunks:
            view.append(chunk, chunk is chunks[-1])
        places = range(len(view.text) + 1)
        return view.text, [(view.input_start(at), view.input_end(at)) for at in places]

    for each in (text, text.replace("%", "").replace('"', "").replace("u200b", "")):
        each += "..."
        expected = mapped([*each, ""])
        assert mapped([each]) == mapped([*cut(each, [place % len(each)]), ""]) == expected


class TestMemory:
    CLEAN = "nothing to see here, " * 20

    @pytest.fixture
    def scanned(self, monkeypatch):
        texts, feed = [], Channel.feed
        monkeypatch.setattr(Channel, "feed", lambda *args: texts.append(args[1]) or feed(*args))
        return texts

    def send(self, memory, value, client="a", redactor=LIVE, allowed=(), **options):
        scanner = redactor.scanner()
        use_memory(scanner, memory, client)
        allow_values(scanner, allowed)
        return scanner.redact_json(value, **options)

    def test_a_text_is_spared_for_its_own_client_only(self, scanned):
        memory = ScanMemory()
        for client in "aaba":
            self.send(memory, self.CLEAN, client)
        assert scanned == [self.CLEAN] * 2

    def test_a_value_that_is_learned_later_is_hidden_in_a_remembered_text(self):
        memory, text = ScanMemory(), f"{self.CLEAN}{V}"
        assert V in self.send(memory, [text, f"password={W}"])[0]
        assert V not in self.send(memory, [text, f"password={V}"])[0]

    def test_a_long_text_with_another_end_is_new(self):
        memory, text = ScanMemory(), "." * 2**18
        self.send(memory, f"{text} nothing={V}")
        assert V not in self.send(memory, f"{text}password={V}")

    def test_a_text_under_another_name_is_new(self):
        memory = ScanMemory()
        assert V in json.dumps(self.send(memory, {"note": V}))
        assert V not in json.dumps(self.send(memory, {"password": V}))

    def test_other_rules_do_not_trust_it(self, tmp_path):
        rules = tmp_path / "rules.toml"
        rules.write_text(
            '[rules.acme]\nanchors = ["acme_"]\nalphabet = "base62"\nlength = 20\n'
            'examples = ["acme_{base62:20}"]\n'
        )
        memory, text = ScanMemory(), f"acme_{V}"
        assert self.send(memory, text) == text
        assert V not in self.send(memory, text, redactor=type(LIVE)(rules=[rules]))

    def test_an_allowed_value_is_hidden_once_it_no_longer_is(self):
        class Everything:
            def __contains__(self, _):
                return True

        memory, text = ScanMemory(), f"password={V}"
        assert self.send(memory, text, allowed=Everything()) == text
        assert V not in self.send(memory, text)

    def test_each_turn_reports_its_findings(self):
        memory, seen = ScanMemory(), []
        for _ in range(3):
            self.send(memory, [f"password={V}", V], gate=RiskGate(on_finding=seen.append))
        assert len(seen) == 6

    def test_the_least_recently_used_text_is_forgotten(self, scanned):
        memory = ScanMemory(max_texts=2)
        for name in "abacab":
            self.send(memory, name + self.CLEAN)
        assert [text[0] for text in scanned] == [*"abcb"]
        assert len(memory.notes) == 2


@pytest.mark.parametrize("unit", ["pwd,", "keys=[", "pw="])
def test_text_that_repeats_itself_is_not_checked_at_every_anchor(unit, monkeypatch):
    sizes, ask = [], Answers.__missing__
    monkeypatch.setattr(Answers, "__missing__", lambda it, q: sizes.append(len(it)) or ask(it, q))
    LIVE.redact(unit * 300)
    few = len(sizes)
    LIVE.redact(unit * 600)
    assert 0 < len(sizes) - few <= few
    assert max(sizes) == 16  # The answers that are kept.
