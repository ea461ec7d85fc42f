"""The request that asks a model for a streamed reply, and what may be shown of one."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import orjson

from handoff_bench.errors import BenchError
from handoff_bench.external.client import Call, Request
from handoff_filters import Redactor

CHAT_PATH, MESSAGES_PATH = "/chat/completions", "/messages"
_MAX_DETAIL_CHARS = 240
_SHORTEST_HIDDEN = 4  # Hiding a header's value of `1` would hide every digit 1.


def ask_model(request: Request, model: str, prompt: str, max_tokens: int, **more: Any) -> Request:
    """In the API that the URL's path names. A base URL means Chat Completions."""
    parts = urlsplit(request.url)
    path, messages = parts.path.rstrip("/"), [{"role": "user", "content": prompt}]
    headers: dict[str, str] = {}
    body: dict[str, Any] = {"model": model, "stream": True}
    if parts.scheme.startswith("http") and (not path or path.endswith("/v1")):
        parts = parts._replace(path=(path or "/v1") + CHAT_PATH)
    if path.endswith(MESSAGES_PATH):
        headers["anthropic-version"] = "2023-06-01"
        body |= {"messages": messages, "max_tokens": max_tokens}
    elif path.endswith("/responses"):
        body |= {"input": prompt, "max_output_tokens": max_tokens}
    elif path.endswith(":streamGenerateContent"):
        body = {"contents": [{"parts": [{"text": prompt}]}]}
        body["generationConfig"] = {"maxOutputTokens": max_tokens}
    elif path.endswith("/api/chat"):
        body |= {"messages": messages, "options": {"num_predict": max_tokens}}
    else:
        body |= {"messages": messages, "max_completion_tokens": max_tokens}
        body["stream_options"] = {"include_usage": True}
    return with_body(
        replace(request, url=parts.geturl()), orjson.dumps(body | more).decode(), headers
    )


def with_body(request: Request, body: str, headers: Mapping[str, str] = {}) -> Request:
    """The request's own headers, whose names are in lower case, win over these."""
    defaults = {} if request.url.startswith("ws") else {"content-type": "application/json"}
    return replace(request, body=body, headers={**defaults, **headers, **request.headers})


def public_url(url: str) -> str:
    """Without the parts that usually hold a credential, or any that the scanner finds."""
    parts = urlsplit(url)
    return Redactor().redact(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")


def failure(request: Request, call: Call) -> BenchError:
    """For the terminal: what the server said, less anything of ours that it may have echoed."""
    query = [value for _, value in parse_qsl(urlsplit(request.url).query)]
    words = [word for value in (*request.headers.values(), *query) for word in value.split()]
    detail = call.detail
    for word in sorted(words, key=len, reverse=True):
        if len(word) >= _SHORTEST_HIDDEN:
            detail = detail.replace(word, "...")
    detail = " ".join(Redactor().redact(detail).split())[:_MAX_DETAIL_CHARS]
    return BenchError(f"{public_url(request.url)}: {call.error}" + (detail and f" ({detail})"))
