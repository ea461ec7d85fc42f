import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from handoff_bench.baselines.filters import PEERS
from handoff_bench.corpus import load_corpus, tokenise
from handoff_bench.errors import BenchError
from handoff_bench.planting import FORMATS, plant
from tests.support.secrets import GITHUB_MARKER, github_token


@pytest.fixture
def load(tmp_path):
    def load(content, name="corpus.jsonl", encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return load_corpus(str(tmp_path / name))

    return load


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_tokens_join_to_the_text(text):
    assert "".join(tokenise(text)) == text


def test_the_built_in_text_has_tokens_of_a_models_size():
    tokens = [token for reply in load_corpus(None).replies for token in reply]
    assert 3 < sum(map(len, tokens)) / len(tokens) < 5


@pytest.mark.parametrize(
    "record",
    [
        "Hello there",
        ["Hello", "", " there"],
        {"text": "Hello there", "id": 7},
        {"tokens": ["Hello", " there"], "text": "unused"},
        {"messages": [{"content": [{"type": "text", "text": "Hello there"}]}, {"content": None}]},
    ],
)
def test_shapes_of_json_lines(load, record):
    assert load(json.dumps(record) + '\n{"content": null}').replies == [["Hello", " there"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["corpus.JSONL", "corpus.txt"])
def test_json_lines_as_editors_save_them(load, encoding, name):
    corpus = load('\r\n{"text": "un\u2028été"}\r\n\r\n{"text": "two"}', name, encoding)
    assert ["".join(reply) for reply in corpus.replies] == ["un\u2028été", "two"]


def test_plain_text_is_cut_into_replies_and_loses_nothing(load):
    text = "A paragraph of a few words.\n\n" * 500
    corpus = load(text, "corpus.txt")
    assert len(corpus.replies) > 5
    assert "".join(token for reply in corpus.replies for token in reply) == text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", "holds no text"),
        ('"fine"\n{"text": "private', "line 2 is not valid JSON"),
        ('{"private": "words"}', "line 1 has no text"),
    ],
)
def test_a_bad_file_is_explained_and_not_quoted(load, content, message):
    with pytest.raises(BenchError, match=message) as raised:
        load(content)
    assert "private" not in str(raised.value).rpartition(".jsonl")[2]


def test_a_key_in_the_corpus_is_never_streamed(load):
    corpus = load(f"Use {github_token()} here", "corpus.txt")
    assert GITHUB_MARKER in "".join(corpus.stream(0, 100))


@pytest.mark.parametrize("seed", range(len(FORMATS)))
def test_each_peer_knows_each_planted_format(seed):
    planted = plant(tokenise("Some words on either side."), seed)
    whole = "".join(planted.tokens)
    assert planted.leaked(whole) == len(planted.value)
    assert planted.leaked(planted.value[3:13]) == 10
    assert [planted.leaked("".join(peer.run([whole]).outputs)) for peer in PEERS] == [0, 0, 0]
