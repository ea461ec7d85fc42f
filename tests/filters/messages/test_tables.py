"""Every text of every dialect, cut at every position."""

import json
import random

import pytest

from handoff_filters.dialects.catalog import custom
from handoff_filters.dialects.paths import find, replace, steps
from tests.support import model_streams as streams
from tests.support.model_streams import chat_call, chat_chunk, cuts, gemini_chunk, sse
from tests.support.secrets import GITHUB_MARKER, github_token, leaks, random_text

TOKEN = github_token()
VAULT = (random_text(24, seed=9),)


def chat_field(field):
    return lambda text: [*(chat_chunk({field: p}) for p in text), chat_chunk({}, "stop")]


def openai_pair(stem, whole, **ids):
    return lambda text: [
        *({"type": f"{stem}.delta", **ids, "delta": piece} for piece in text),
        {"type": f"{stem}.done", **ids, whole: "".join(text)},
    ]


def heard(text):
    stem, ids = "conversation.item.input_audio_transcription", {"item_id": "i", "content_index": 0}
    deltas = ({"type": f"{stem}.delta", **ids, "delta": piece} for piece in text)
    return [*deltas, {"type": f"{stem}.completed", **ids, "transcript": "".join(text)}]


def shell_output(text):
    stem, ids = "response.shell_call_output_content", {"item_id": "i", "command_index": 1}
    deltas = ({"type": f"{stem}.delta", **ids, "delta": {"stderr": piece}} for piece in text)
    return [*deltas, {"type": f"{stem}.done", **ids, "output": [{"stderr": "".join(text)}]}]


def thinking(text):
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in text[1:]]
    deltas.append({"type": "signature_delta", "signature": random_text(200, seed=5)})
    return streams.anthropic_block(2, {"type": "thinking", "thinking": text[0]}, deltas)


def gemini_thought(text):
    thoughts = (gemini_chunk({"text": piece, "thought": True}) for piece in text)
    return [*thoughts, gemini_chunk(finishReason="STOP")]


def gemini_arguments(text, path="$.command"):
    def chunk(**argument):
        call = {"partialArgs": [{"jsonPath": path, **argument}], "willContinue": True}
        return gemini_chunk({"functionCall": call})

    return [*(chunk(stringValue=piece, willContinue=True) for piece in text), chunk()]


def live(text):
    turns = ({"serverContent": {"modelTurn": {"parts": [{"text": piece}]}}} for piece in text)
    return [*turns, {"serverContent": {"turnComplete": True}}]


def interactions(text):
    delta = {"event_type": "step.delta", "index": 0}
    deltas = (delta | {"delta": {"type": "text", "text": piece}} for piece in text)
    return [*deltas, {"event_type": "step.stop", "index": 0}]


def ag_ui(delta, end, **ids):
    return lambda text: [*({"type": delta, **ids, "delta": p} for p in text), {"type": end, **ids}]


def ag_ui_chunks(text):
    events = [{"type": "TEXT_MESSAGE_CHUNK", "delta": piece} for piece in text]
    return [events[0] | {"messageId": "m"}, *events[1:], {"type": "RUN_FINISHED"}]


def ag_ui_raw(text):
    events = ({"type": "RAW", "event": {"data": {"chunk": {"content": p}}}} for p in text)
    return [*events, {"type": "RUN_FINISHED"}]


def a2a_update(text, **flags):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    update = {"taskId": "t", "contextId": "c", "artifact": artifact, **flags}
    return {"jsonrpc": "2.0", "id": 7, "result": {"artifactUpdate": update}}


def a2a(text):
    status = {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}
    end = {"jsonrpc": "2.0", "id": 7, "result": {"statusUpdate": status}}
    return [a2a_update(text[0]), *(a2a_update(piece, append=True) for piece in text[1:]), end]


def ollama(text):
    events = ({"model": "m", "message": {"content": piece}, "done": False} for piece in text)
    return [*events, {"model": "m", "done": True}]


PART = {"item_id": "i", "content_index": 0}
GEMINI_PART = "candidates[].content.parts[]"
TEXTS = {
    "chat": (streams.chat, "choices[].delta.content"),
    "chat refusal": (chat_field("refusal"), "choices[].delta.refusal"),
    "chat reasoning": (chat_field("reasoning_content"), "choices[].delta.reasoning_content"),
    "chat call": (lambda text: streams.chat([], text), "choices[].delta.**.arguments"),
    "responses": (streams.responses, "delta"),
    "responses reasoning": (openai_pair("response.reasoning_text", "text", **PART), "delta"),
    "responses summary": (
        openai_pair("response.reasoning_summary_text", "text", item_id="i", summary_index=1),
        "delta",
    ),
    "responses call": (lambda text: streams.responses([], text), "delta"),
    "responses shell": (
        openai_pair("response.shell_call_command", "command", output_index=1, command_index=0),
        "delta",
    ),
    "responses shell output": (shell_output, "delta.stderr"),
    "realtime": (
        openai_pair("response.output_audio_transcript", "transcript", response_id="r", **PART),
        "delta",
    ),
    "transcription": (openai_pair("transcript.text", "text"), "delta"),
    "realtime input": (heard, "delta"),
    "anthropic": (streams.anthropic, "delta.text"),
    "anthropic thinking": (thinking, "**.thinking"),
    "anthropic call": (lambda text: streams.anthropic([], text), "delta.partial_json"),
    "gemini": (streams.gemini, f"{GEMINI_PART}.text"),
    "gemini thought": (gemini_thought, f"{GEMINI_PART}.text"),
    "gemini arguments": (gemini_arguments, "**.stringValue"),
    "gemini live": (live, "serverContent.modelTurn.parts[].text"),
    "gemini interactions": (interactions, "delta.text"),
    "ag-ui": (ag_ui("TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END", messageId="m"), "delta"),
    "ag-ui call": (ag_ui("TOOL_CALL_ARGS", "TOOL_CALL_END", toolCallId="c"), "delta"),
    "ag-ui thinking": (
        ag_ui("THINKING_TEXT_MESSAGE_CONTENT", "THINKING_TEXT_MESSAGE_END"),
        "delta",
    ),
    "ag-ui chunks": (ag_ui_chunks, "delta"),
    "ag-ui raw": (ag_ui_raw, "event.data.chunk.content"),
    "a2a": (a2a, "result.artifactUpdate.artifact.parts[].text"),
    "ollama": (ollama, "message.content"),
}
every_text = pytest.mark.parametrize(("build", "path"), TEXTS.values(), ids=TEXTS)


def joined(events, path):
    values = (value for event in events for _, value in find(event, steps(path)))
    return "".join(value for value in values if isinstance(value, str))


@every_text
def test_a_key_is_hidden_wherever_it_is_cut(scan, build, path):
    for pieces in cuts(f"use {TOKEN} now"):
        events = scan.events(build(pieces))
        assert joined(events, path) == f"use {GITHUB_MARKER} now"
        assert not leaks(TOKEN[4:], json.dumps(events))
        assert scan.guard.observer.findings == {"github-token": 1}


@every_text
def test_clean_events_pass_byte_for_byte(scan, build, path):
    body = sse(build(["Größe ", "雪", ' "and" ', "so on."]))
    assert scan.chunks([body]) == body


@every_text
def test_held_text_comes_out_before_the_end(scan, build, path):
    sent = build(["the last ", "wo", "rd"])
    events = scan.events(sent, guarded=VAULT)
    assert joined(events, path) == "the last word"
    assert events != sent
    if sent[-1] != events[-1]:
        assert joined(events[-1:], path) == "word"


@every_text
def test_block_delivers_what_came_before_and_then_one_error(scan, build, path):
    for pieces in ([f"use {TOKEN} now", "."], list(f"use {TOKEN} now")):
        *events, error = scan.events(build(pieces), on_risk="block")
        assert joined(events, path) == "use ghp_"
        assert "github-token" in json.dumps(error)
        assert "error" in error or error["type"] == "RUN_ERROR"


@every_text
def test_a_field_of_the_wrong_type_breaks_nothing(scan, build, path):
    chance = random.Random(0)
    for _ in range(25):
        events = json.loads(json.dumps(build(["one ", "tw", "o"])))
        places = [place for place, _ in find(events, steps("[].**"))]
        for place in sorted(chance.sample(places, 2), key=len, reverse=True):
            replace(events, place, chance.choice([None, 1, True, [], [[]], {}, {"a": [1]}, TOKEN]))
        risk = chance.choice(["redact", "block", "cutover"])
        out = scan.chunks([sse(events)], guarded=VAULT, on_risk=risk)
        assert not leaks(TOKEN[4:], out.decode())


def test_interleaved_tool_calls_both_parse(scan):
    first, second = json.dumps({"sh": f'login "{TOKEN}"'}), json.dumps({"path": "a\\b" * 20})
    events = [chat_call(0, "", "run"), chat_call(1, "", "read")]
    for at in range(0, 100, 3):
        events += [chat_call(0, first[at : at + 3]), chat_call(1, second[at : at + 3])]
    calls = ["", ""]
    for event in scan.events([*events, chat_chunk({}, "tool_calls")]):
        for call in event["choices"][0]["delta"].get("tool_calls", ()):
            calls[call["index"]] += call["function"]["arguments"]
    assert json.loads(calls[0]) == {"sh": f'login "{GITHUB_MARKER}"'}
    assert calls[1] == second


def test_a_made_event_repeats_no_id_or_name_of_a_tool_call(scan):
    events = scan.events([chat_call(3, "12", "run"), chat_chunk({}, "stop")], guarded=VAULT)
    assert events[1] == chat_call(3, "12")


def test_a_finished_call_is_complete_before_the_next_begins(scan):
    events = scan.events([chat_call(0, '{"a":1}', "run"), chat_call(1, "", "run")], guarded=VAULT)
    assert joined(events[:-1], "**.arguments") == '{"a":1}'
    assert events[-1] == chat_call(1, "", "run")


def test_one_choice_ending_leaves_the_other_open(scan):
    def other(delta, finish=None):
        return chat_chunk(delta, finish, index=1)

    events = [other({"content": TOKEN[:9]}), chat_chunk({}, "stop"), other({"content": TOKEN[9:]})]
    assert joined(scan.events(events), "choices[].delta.content") == GITHUB_MARKER


def test_chunks_with_a_new_id_each_are_still_one_text(scan):
    events = [chat_chunk({"content": c}) | {"id": f"c{n}"} for n, c in enumerate(TOKEN)]
    assert joined(scan.events(events), "choices[].delta.content") == GITHUB_MARKER


def test_closing_events_and_logprobs_agree_with_the_deltas(scan):
    text = f"use {TOKEN} now"
    pieces = [text[at : at + 3] for at in range(0, len(text), 3)]
    events = scan.events(streams.responses(pieces, logprobs=True))
    repeats = [value for e in events for _, value in find(e, steps("**.text")) if value]
    assert repeats == [joined(events, "delta")] * 4 == [f"use {GITHUB_MARKER} now"] * 4
    assert "use ghp_".startswith(joined(events, "**.token"))


def test_logprobs_of_clean_text_are_kept(scan):
    body = sse(streams.responses(["Supercalifragilistic1", " day"], logprobs=True))
    assert scan.chunks([body]) == body


def test_ag_ui_raw_event_does_not_spell_a_key(scan):
    content = {"type": "TEXT_MESSAGE_CONTENT", "messageId": "m"}
    events = scan.events([content | {"delta": c, "rawEvent": {"token": c}} for c in TOKEN])
    assert "ghp_".startswith(joined(events, "rawEvent.token"))


def test_a_gemini_argument_has_its_name_as_context(scan):
    for pieces in cuts(random_text(20)):
        events = scan.events(gemini_arguments(pieces, "$.db.password"))
        assert joined(events, "**.stringValue").startswith("[REDACTED:")


def test_an_a2a_replacement_starts_the_artifact_afresh(scan):
    events = [a2a_update("one tw"), a2a_update("o", append=True), a2a_update("one two")]
    events[-1]["result"]["artifactUpdate"]["lastChunk"] = True
    assert scan.events(events, guarded=VAULT) == [
        a2a_update("one "),
        a2a_update("", append=True),
        a2a_update("two", append=True),
        events[-1],
    ]


def test_a_new_field_in_a_familiar_event_is_scanned(scan):
    events = [chat_chunk({"content": "a"}) for _ in range(6)]
    events[2]["note"] = events[3]["obfuscation"] = events[4]["model"] = TOKEN
    events[5]["usage"] = {"note": TOKEN}
    assert json.dumps(scan.events(events)).count(GITHUB_MARKER) == 4


def test_a_key_given_twice_cannot_carry_text_past_the_scanner(scan):
    usual = sse([chat_chunk({"content": "a"})])
    doubled = usual.replace(b'"content"', f'"content": "{TOKEN}", "content"'.encode())
    assert not leaks(TOKEN, scan.chunks([usual, usual, doubled]).decode())


def test_a_surrogate_pair_may_be_split_between_deltas(scan):
    events = scan.events(streams.chat(["a \ud83e", "\udd8a b"]))
    text = joined(events, "choices[].delta.content")
    assert text.encode("utf-16", "surrogatepass").decode("utf-16") == "a 🦊 b"


def test_a_rewritten_event_keeps_its_numbers(scan):
    event = {"big": 2**70, "low": float("-inf"), "note": TOKEN}
    assert scan.events([event]) == [event | {"note": GITHUB_MARKER}]


def test_held_text_is_dropped_after_the_upstreams_own_error(scan):
    events = scan.events([chat_chunk({"content": TOKEN[:7]}), {"error": {"message": "busy"}}])
    assert events == [chat_chunk({"content": "ghp_"}), {"error": {"message": "busy"}}]


def test_too_many_open_channels_is_an_error(scan):
    scan.events([chat_call(index, "{") for index in range(300)])
    assert scan.problem.code == "too_many_channels"


@pytest.mark.parametrize("end_when", ["kind=end", 'kind == "end"', "last", "last=true"])
def test_an_operators_own_protocol(scan, end_when):
    dialect = custom("$.out.piece", "out.id", end_when)
    events = []
    for secret, other in zip(TOKEN, "x" * 40, strict=True):
        events += [{"out": {"id": 1, "piece": secret}}, {"out": {"id": 2, "piece": other}}]
    end = {"kind": "end", "last": True}
    *sent, last = scan.events([*events, end], dialect=dialect, guarded=VAULT)
    assert joined([e for e in sent if e["out"]["id"] == 1], "out.piece") == GITHUB_MARKER
    assert joined([e for e in sent if e["out"]["id"] == 2], "out.piece") == "x" * 40
    assert last == end


@pytest.mark.parametrize("settings", [("a..b",), ("a[x]",), ("",), ("a", None, "b != 1")])
def test_a_malformed_path_is_refused(settings):
    with pytest.raises(ValueError, match="path"):
        custom(*settings)


def test_cutover_stops_prose_lets_calls_finish_and_keeps_the_rest(scan):
    notice = " [continued at output/relay/1]"
    for pieces in cuts(f"use {TOKEN} now"):
        events = scan.events(streams.responses(pieces, ['{"a"', ": 1}"]), on_risk="cutover")
        message, call = events[-1]["response"]["output"]
        assert message["content"][0]["text"] == f"use {GITHUB_MARKER}{notice}"
        assert joined(events, "delta") == f'use {GITHUB_MARKER}{notice}{{"a": 1}}'
        assert call["arguments"] == '{"a": 1}'
        (cut,) = scan.guard.cuts
        assert cut.parts[""] == ["use ghp_", "[REDACTED:github-token] now"]


def test_a_cutover_in_a_call_leaves_its_arguments_valid(scan):
    events = scan.events(streams.chat([], json.dumps({"a": TOKEN, "b": 1})), on_risk="cutover")
    cut = f"{GITHUB_MARKER} [continued at output/relay/1]"
    assert json.loads(joined(events, "**.arguments")) == {"a": cut, "b": 1}


def test_whole_values_are_redacted_rather_than_cut_over(scan):
    assert scan.events([{"a": TOKEN}], on_risk="cutover") == [{"a": GITHUB_MARKER}]
    assert not scan.guard.cuts
