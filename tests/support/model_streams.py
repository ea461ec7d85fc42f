"""Replies as each provider streams them, built from the pieces of a text and of a tool call."""

import json


def sse(events, named=False):
    def line(event):
        name = f"event: {event['type']}\n" if named else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    return "".join(map(line, events)).encode()


def parse_sse(body):
    lines = [line[5:].strip() for line in body.decode().splitlines() if line.startswith("data:")]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def cuts(text):
    """The text in two pieces at every position, and then one character at a time."""
    return [*([text[:at], text[at:]] for at in range(1, len(text))), list(text)]


def chat_chunk(delta, finish=None, **choice):
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [{"index": 0, "delta": delta, "finish_reason": finish, **choice}],
    }


def chat_call(index, arguments, name=None):
    call = {"index": index, "function": {"arguments": arguments}}
    if name:
        call |= {"id": f"call_{index}", "type": "function"}
        call["function"]["name"] = name
    return chat_chunk({"tool_calls": [call]})


def chat(text, arguments=(), tool="run"):
    events = [chat_chunk({"role": "assistant", "content": ""})]
    events += [chat_chunk({"content": piece}) for piece in text]
    if arguments:
        events += [chat_call(0, "", name=tool), *(chat_call(0, piece) for piece in arguments)]
    return [*events, chat_chunk({}, "tool_calls" if arguments else "stop"), "[DONE]"]


def responses(text, arguments=(), logprobs=False, tool="run"):
    def spell(pieces):
        return [{"token": each, "logprob": -1.0, "top_logprobs": []} for each in pieces] * logprobs

    whole = "".join(text)
    where = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    empty = {"type": "output_text", "text": "", "annotations": []}
    part = empty | {"text": whole, "logprobs": spell(text)}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    output = [message | {"content": [part]}]
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "tools": []}
    events = [
        ("created", {"response": response | {"output": []}}),
        ("output_item.added", {"output_index": 0, "item": message | {"content": []}}),
        ("content_part.added", where | {"part": empty}),
        *(("output_text.delta", where | {"delta": p, "logprobs": spell([p])}) for p in text),
        ("output_text.done", where | {"text": whole, "logprobs": spell(text)}),
        ("content_part.done", where | {"part": part}),
        ("output_item.done", {"output_index": 0, "item": output[0]}),
    ]
    if arguments:
        where = {"item_id": "fc_1", "output_index": 1}
        call = {"id": "fc_1", "type": "function_call", "call_id": "call_0", "name": tool}
        output.append(call | {"arguments": "".join(arguments)})
        events += [
            ("output_item.added", {"output_index": 1, "item": call | {"arguments": ""}}),
            *(("function_call_arguments.delta", where | {"delta": p}) for p in arguments),
            ("function_call_arguments.done", where | {"arguments": "".join(arguments)}),
            ("output_item.done", {"output_index": 1, "item": output[1]}),
        ]
    events.append(("completed", {"response": response | {"output": output}}))
    return [
        {"type": f"response.{kind}", "sequence_number": number, **fields}
        for number, (kind, fields) in enumerate(events)
    ]


def anthropic_block(index, start, deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def anthropic(text, arguments=(), tool="run"):
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [{"type": "message_start", "message": message | {"usage": usage}}, {"type": "ping"}]
    deltas = [{"type": "text_delta", "text": piece} for piece in text]
    events += anthropic_block(0, {"type": "text", "text": ""}, deltas)
    if arguments:
        start = {"type": "tool_use", "id": "toolu_1", "name": tool, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in arguments]
        events += anthropic_block(1, start, deltas)
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}
    return [*events, end, {"type": "message_stop"}]


def gemini_chunk(*parts, **candidate):
    content = {"role": "model", "parts": list(parts)}
    return {"candidates": [{"content": content, **candidate}], "responseId": "r1"}


def gemini(text, arguments=(), tool="run"):
    events = [
        gemini_chunk({"text": piece}) | {"usageMetadata": {"totalTokenCount": count}}
        for count, piece in enumerate(text)
    ]
    last = {"text": ""}
    if arguments:
        last = {"functionCall": {"name": tool, "args": json.loads("".join(arguments))}}
    return [*events, gemini_chunk(last, finishReason="STOP")]
