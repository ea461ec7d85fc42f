// Compiled with `tsc --strict` against the packed client, and then run with the `ws` package.

import { connect, GatewayError, Refused, type Task } from "handoff-gateway";
// @ts-expect-error The package has no types.
import { WebSocket } from "ws";

declare const process: { argv: string[] };
const url = process.argv[2]!;

function stalled(text: string, onCancel: () => void): ReadableStream<string> {
  return new ReadableStream({ start: (stream) => stream.enqueue(text), cancel: onCancel });
}

async function code(task: Task): Promise<string[]> {
  if (!task.conversation) throw new Refused({ kind: "scope", evidence: "conversations only" });
  const stopped: string[] = [];
  const isWhole: boolean = await task.say((signal) => {
    signal.onabort = () => stopped.push("signal");
    return stalled("On and on ", () => stopped.push("stream"));
  });
  return isWhole ? [] : stopped;
}

const coder = await connect(url, { name: "coder", WebSocket });
const planner = await connect(new URL(url), { name: "planner", WebSocket, reconnectS: 5 });
await coder.register({ contract: { callers: ["planner"], maxChars: 1000 }, bid: () => null });
const serving: Promise<void> = coder.serve(code, { concurrency: 2 });

const talk = await planner.handOff("coder", "Pair", { conversation: true, watchers: ["planner"] });
for await (const turn of talk.turns()) if (!turn.cutover) await talk.interrupt();
const seen: unknown[] = [await talk.result()];
for await (const event of planner.watch(talk.id)) {
  if (event.type === "text") seen.push(`${event.sender.toUpperCase()}: ${event.text}`);
}

try {
  await (await planner.handOff("coder", "Plain", { data: { a: 1 }, onRisk: "block" })).result();
} catch (error) {
  if (error instanceof Refused) seen.push(error.refusal.disposition);
}

// @ts-expect-error No such option.
await planner.handOff("coder", "Typo", { secret: ["x"] }).catch((error) => seen.push(error.name));

// Writes that are never awaited are bounded too.
const flood = await planner.handOff("nobody", "Flood");
const block = "x".repeat(1 << 20);
for (let count = 0; count < 70; count++) flood.send(block).catch(() => {});
await flood.result().catch((error) => error instanceof GatewayError && seen.push(error.code));

await Promise.all([planner.close(), coder.close(), serving]);
console.log(JSON.stringify(seen));
