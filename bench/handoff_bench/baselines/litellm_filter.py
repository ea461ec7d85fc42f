"""LiteLLM's content filter, driven through its streaming hook with no proxy around it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from importlib import import_module, metadata
from typing import Any

from handoff_bench.baselines.filters import Filter, Filtered
from handoff_bench.corpus import Reply

NAME = "LiteLLM"

_MODULE = "litellm.proxy.guardrails.guardrail_hooks.litellm_content_filter"


def content_filter() -> Filter:
    """Raises ImportError unless LiteLLM is installed with its proxy's dependencies."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or importing it fetches a price list.
    os.environ["LITELLM_MODE"] = "PRODUCTION"  # Or importing it loads any .env file nearby.
    categories = import_module(f"{_MODULE}.patterns").PATTERN_CATEGORIES
    names = [
        name for kind in categories if "credential" in kind.lower() for name in categories[kind]
    ]
    pattern = import_module("litellm.types.guardrails").ContentFilterPattern
    guardrail = import_module(f"{_MODULE}.content_filter").ContentFilterGuardrail(
        guardrail_name="bench",
        patterns=[pattern(pattern_type="prebuilt", pattern_name=n, action="MASK") for n in names],
    )
    setup = (
        f"version {metadata.version('litellm')}, masking with its {len(names)} prebuilt credential "
        "patterns and nothing else; its chunk objects are built before the clock starts"
    )
    return Filter(NAME, setup, lambda tokens: asyncio.run(_filter(guardrail, tokens)))


async def _filter(guardrail: Any, tokens: Reply) -> Filtered:
    types = import_module("litellm.types.utils")

    def chunk(text: str, finish: str | None = None) -> Any:
        choice = types.StreamingChoices(delta=types.Delta(content=text), finish_reason=finish)
        return types.ModelResponseStream(choices=[choice])

    chunks = [*map(chunk, tokens), chunk("", "stop")]
    outputs: list[str] = []

    async def model() -> AsyncIterator[Any]:
        for each in chunks:
            outputs.append("")
            yield each

    began = time.thread_time()
    async for each in guardrail.async_post_call_streaming_iterator_hook(None, model(), {}):
        outputs[-1] += each.choices[0].delta.content or ""
    return Filtered(outputs, time.thread_time() - began)
