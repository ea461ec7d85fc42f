"""A Python planner pairs with a Node coder, while a web page watches.

    handoff-gateway serve --open --allow-origin http://127.0.0.1:8000
    python -m http.server --bind 127.0.0.1 --directory examples/pairing
    node examples/pairing/coder.mjs      # Node 20: node --experimental-websocket ...
    python examples/pairing/planner.py

Open the link that this prints, at once or later: a watcher gets everything from the start.
"""

import asyncio
import os

from handoff_gateway import connect

URL = os.environ.get("HANDOFF_URL", "http://127.0.0.1:8765")


async def main() -> None:
    async with connect(URL, name="planner") as planner:
        talk = await planner.hand_off(
            "coder", "Pair on the migration", conversation=True, watchers=["reviewer"]
        )
        print(f"Watch at http://127.0.0.1:8000/?gateway={URL}&id={talk.id}", flush=True)

        print("coder:", await talk.ask("Add an email column to the users table."))
        await talk.say("Staging.")

        # Read the plan as it is spoken, and stop it as soon as it goes wrong.
        plan, turn = "", await anext(talk.turns())
        async for text in turn:
            was_fine = "drop" not in plan
            plan += text
            if was_fine and "drop" in plan:
                await talk.interrupt()
        print("coder:", plan, "[interrupted]" if turn.interrupted else "")
        await talk.say("No, keep the data. Alter the table.")

        async for turn in talk.turns():
            whole = "".join([text async for text in turn])
            print("coder:", whole, "[cut over]" if turn.cutover else "[live]")
        print(await talk.result())


asyncio.run(main())
