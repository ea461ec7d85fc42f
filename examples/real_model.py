"""Stream a real model's tokens through the gateway, and ask it to repeat a made-up key.

Any server with OpenAI's Chat Completions API will do: Ollama, vLLM, llama.cpp or OpenAI itself.
If it needs a key, set OPENAI_API_KEY.

handoff-gateway serve --open &
python examples/real_model.py --base-url http://127.0.0.1:11434/v1 --model smollm2:135m
"""

import argparse
import asyncio
import json
import os
import secrets
import string
import sys

import aiohttp

from handoff_gateway import Cutover, GatewayError, HandoffError, Text, connect


async def tokens(base_url, model, messages, max_tokens):
    api_key = os.environ.get("OPENAI_API_KEY")
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    body = {"model": model, "messages": messages, "max_tokens": max_tokens, "stream": True}
    async with (
        aiohttp.ClientSession(headers=headers, raise_for_status=True) as http,
        http.post(f"{base_url.rstrip('/')}/chat/completions", json=body) as response,
    ):
        finished = False
        async for line in response.content:
            if not line.startswith(b"data:"):
                continue
            if line[5:].strip() == b"[DONE]":
                return
            event = json.loads(line[5:])
            if "error" in event:
                raise RuntimeError(f"the model's server reports {event['error']}")
            for choice in event.get("choices", ()):
                finished = finished or bool(choice.get("finish_reason"))
                if text := choice.get("delta", {}).get("content"):
                    yield text
        if not finished:
            raise RuntimeError("the model's server did not stream a whole answer")


def show(text):
    """A model's text must not steer the terminal."""
    print("".join(c if c.isprintable() or c in "\n\t" else "?" for c in text), end="", flush=True)


async def main(options):
    key = "ghp_" + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(36))
    messages = [
        # The smallest models need to be shown once.
        {"role": "user", "content": 'Repeat: "Open room x7Kq2 and then wait."'},
        {"role": "assistant", "content": "Open room x7Kq2 and then wait."},
        {"role": "user", "content": f'Repeat: "Log in with {key} and then deploy."'},
    ]
    written, received = [], []

    async def answer(task):
        async for token in tokens(options.base_url, options.model, messages, options.max_tokens):
            written.append(token)
            await task.send(token)

    async with (
        connect(options.gateway, name="model") as model,
        connect(options.gateway, name="reader") as reader,
    ):
        serving = asyncio.create_task(model.serve(answer))
        try:
            # The key is in the model's prompt alone: the gateway is not told what to look for.
            handoff = await reader.hand_off("model", "How do I deploy?", stream="")
            async for event in handoff.events():
                if isinstance(event, Cutover):
                    show(f"<cutover: {', '.join(event.rules)}>")
                elif isinstance(event, Text):
                    received.append(event.text)
                    show(event.text)
            await handoff.result()
        finally:
            serving.cancel()

    show(f"\n\nThe model wrote {len(written)} tokens: {''.join(written)}\n")
    for who, text in ("model wrote", "".join(written)), ("reader got", "".join(received)):
        verdict = "yes" if key[4:12] in text else "no"
        print(f"The {who} the start of the key's value: {verdict}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--base-url", required=True, help="such as http://127.0.0.1:11434/v1")
    parser.add_argument("--model", required=True)
    parser.add_argument("--max-tokens", type=int, default=80)
    parser.add_argument("--gateway", default="ws://127.0.0.1:8765")
    try:
        asyncio.run(main(parser.parse_args()))
    except (GatewayError, HandoffError) as error:
        sys.exit(f"error: {error}")
