"""A coding agent's requests in each dialect, a model's calls, and what a client reads of them."""

import json
from typing import NamedTuple

from tests.support import model_streams as streams

TOOLS = ("read", "write", "bash", "fetch")


class Turn(NamedTuple):
    """An earlier call, and its result."""

    tool: str
    arguments: dict
    result: str


def read(text):
    return Turn("read", {"path": ".env"}, text)


class Chat:
    stream = staticmethod(streams.chat)

    def request(self, *turns, tools=TOOLS, prompt="Change the port."):
        messages = [{"role": "user", "content": prompt}]
        for number, (tool, arguments, result) in enumerate(turns):
            call = {
                "id": f"c{number}",
                "function": {"name": tool, "arguments": json.dumps(arguments)},
            }
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{number}", "content": result})
        tools = [{"type": "function", "function": {"name": name}} for name in tools]
        return {"model": "m", "tools": tools, "messages": messages}

    def last_result(self, request):
        return request["messages"][-1]["content"]

    def whole(self, tool, arguments):
        call = {"id": "c", "type": "function", "function": {"name": tool, "arguments": arguments}}
        return {"choices": [{"index": 0, "message": {"role": "assistant", "tool_calls": [call]}}]}

    def from_whole(self, reply):
        return json.loads(reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"])

    def from_stream(self, events):
        deltas = [event["choices"][0]["delta"] for event in events if event != "[DONE]"]
        calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
        return json.loads("".join(call["function"]["arguments"] for call in calls))


class Responses:
    stream = staticmethod(streams.responses)

    def request(self, *turns, tools=TOOLS, prompt="Change the port."):
        items = [{"role": "user", "content": prompt}]
        for number, (tool, arguments, result) in enumerate(turns):
            call = {"call_id": f"c{number}", "name": tool, "arguments": json.dumps(arguments)}
            items.append({"type": "function_call", **call})
            items.append(
                {"type": "function_call_output", "call_id": f"c{number}", "output": result}
            )
        tools = [{"type": "function", "name": name} for name in tools]
        return {"model": "m", "tools": tools, "input": items}

    def last_result(self, request):
        return request["input"][-1]["output"]

    def whole(self, tool, arguments):
        return streams.responses([], [arguments], tool=tool)[-1]["response"]

    def from_whole(self, reply):
        return json.loads(reply["output"][-1]["arguments"])

    def from_stream(self, events):
        *_, done, item, completed = events
        text = "".join(it["delta"] for it in events if it["type"].endswith("arguments.delta"))
        assert text == done["arguments"] == item["item"]["arguments"]
        assert text == completed["response"]["output"][-1]["arguments"]
        return json.loads(text)


class Anthropic:
    stream = staticmethod(streams.anthropic)

    def request(self, *turns, tools=TOOLS, prompt="Change the port."):
        messages = [{"role": "user", "content": prompt}]
        for number, (tool, arguments, result) in enumerate(turns):
            call = {"type": "tool_use", "id": f"c{number}", "name": tool, "input": arguments}
            answer = {"type": "tool_result", "tool_use_id": f"c{number}", "content": result}
            messages.append({"role": "assistant", "content": [call]})
            messages.append({"role": "user", "content": [answer]})
        tools = [{"name": name, "input_schema": {}} for name in tools]
        return {"model": "m", "max_tokens": 99, "tools": tools, "messages": messages}

    def last_result(self, request):
        return request["messages"][-1]["content"][0]["content"]

    def whole(self, tool, arguments):
        call = {"type": "tool_use", "id": "c", "name": tool, "input": json.loads(arguments)}
        return {"type": "message", "role": "assistant", "content": [call]}

    def from_whole(self, reply):
        return reply["content"][-1]["input"]

    def from_stream(self, events):
        return json.loads("".join(it.get("delta", {}).get("partial_json", "") for it in events))


class Gemini:
    stream = staticmethod(streams.gemini)

    def request(self, *turns, tools=TOOLS, prompt="Change the port."):
        contents = [{"role": "user", "parts": [{"text": prompt}]}]
        for tool, arguments, result in turns:
            call, answer = {"name": tool, "args": arguments}, {"output": result}
            contents.append({"role": "model", "parts": [{"functionCall": call}]})
            contents.append({"parts": [{"functionResponse": {"name": tool, "response": answer}}]})
        tools = [{"functionDeclarations": [{"name": name} for name in tools]}]
        return {"tools": tools, "contents": contents}

    def last_result(self, request):
        return request["contents"][-1]["parts"][0]["functionResponse"]["response"]["output"]

    def whole(self, tool, arguments):
        return streams.gemini([], [arguments], tool=tool)[-1]

    def from_whole(self, reply):
        return reply["candidates"][0]["content"]["parts"][-1]["functionCall"]["args"]

    def from_stream(self, events):
        return self.from_whole(events[-1])


CHAT, RESPONSES, ANTHROPIC, GEMINI = DIALECTS = Chat(), Responses(), Anthropic(), Gemini()
