// The gateway scans the whole text in one request, and the page plays its answer chunk by chunk.

import { post } from "../api.js";
import { fill, h } from "../dom.js";
import { count, plural } from "../format.js";
import { sleep } from "../poll.js";
import { Transcript } from "../transcript.js";
import * as ui from "../widgets.js";

const MAX_CHARS = 20_000;
const TYPING_PAUSE_MS = 250;
const STEP_MS = 45;
const MAX_FRAMES = 150; // A long text is played several chunks at a time.
const RISKS = { cutover: "cut over", redact: "redact in line" };

export function playground({ signal }) {
  const text = h(
    "textarea",
    { "aria-label": "Text to send", spellcheck: "false", autocomplete: "off" },
    sample(),
  );
  const size = h("input", { type: "number", min: 1, max: MAX_CHARS, value: 4, required: true });
  const risk = ui.select("on_risk", RISKS);
  const [progress, summary, transcript] = [h("span.faint"), h("p.evidence"), new Transcript()];
  const received = ui.card("What the receiver gets", [transcript.element, summary], progress);
  let run = 0; // Only the latest run may draw.

  async function start({ delay = 0, animate = false }) {
    const mine = ++run;
    const isStale = () => mine !== run || signal.aborted;
    await sleep(delay);
    if (isStale()) return;
    if (!size.validity.valid)
      return refuse(`The chunk size is a whole number from 1 to ${count(MAX_CHARS)}.`);
    // A `maxlength` would cut a pasted text without a word, and its end would seem to be clean.
    if ([...text.value].length > MAX_CHARS)
      return refuse(`The playground takes up to ${count(MAX_CHARS)} characters.`);
    try {
      const trial = { text: text.value, chunk_size: size.valueAsNumber, on_risk: risk.value };
      const playback = await post("console/api/playground", trial);
      if (isStale()) return;
      await play(playback, animate, isStale);
    } catch (error) {
      if (!isStale()) refuse(error.message);
    }
  }

  /** In place of the last result, which is of another text. */
  function refuse(reason) {
    transcript.clear();
    fill(progress);
    fill(summary, h("strong", reason));
  }

  async function play({ steps, cut, rest, findings, exposed }, animate, isStale) {
    transcript.clear();
    transcript.exposed = exposed;
    fill(summary);
    const chunks = steps.length - 1;
    const stride = Math.ceil(steps.length / MAX_FRAMES);
    for (const [index, [sent, held]] of steps.entries()) {
      transcript.append(sent);
      if (index === cut?.step) {
        transcript.cutOver(cut.rules, "Live text stops here. The rest comes through a pointer.");
      }
      if (!animate || index % stride) continue;
      const holding = held ? `holding ${plural(held, "character")} · ` : "";
      fill(progress, `${holding}chunk ${count(Math.min(index + 1, chunks))} of ${count(chunks)}`);
      await sleep(STEP_MS);
      if (isStale()) return;
    }
    transcript.showRest([["", rest]]);
    const waited = steps.filter(([, held]) => held).length;
    fill(progress, `${plural(chunks, "chunk")}, ${count(waited)} held`);
    const kinds = new Set(findings.map(([rule, confidence]) => `${rule} (${confidence})`));
    fill(
      summary,
      `${plural(findings.length, "finding")} `,
      [...kinds].map((kind) => [h("span.rule", kind), " "]),
      exposed.length > 0 &&
        h("strong", "What reached the receiver was recognised only when the stream had ended."),
    );
  }

  const onsubmit = (event) => {
    event.preventDefault();
    received.scrollIntoView({ block: "nearest" });
    start({ animate: true });
  };
  const form = h(
    "form.padded.stack",
    { onsubmit, oninput: () => start({ delay: TYPING_PAUSE_MS }) },
    text,
    h(
      "div.filters",
      ui.field("Chunk size", size),
      ui.field("At a finding", risk),
      h("button.primary", "Stream it"),
    ),
  );
  start({ animate: !matchMedia("(prefers-reduced-motion: reduce)").matches });
  return [
    ui.heading(
      "Playground",
      "The gateway's own scanner and rules. Nothing that you type is stored, logged or counted.",
    ),
    h("div.columns.even", ui.card("What the sender writes", form), received),
  ];
}

/** The key is made up on the spot, and opens nothing. */
function sample() {
  const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
  const random = (length) =>
    Array.from(crypto.getRandomValues(new Uint8Array(length)), (n) => alphabet[n % 62]).join("");
  return [
    "The nightly deploy failed because the job could not log in. Its environment has:",
    "",
    `GITHUB_TOKEN=ghp_${random(36)}`,
    `DATABASE_URL=postgres://app:${random(20)}@db/main`,
    "",
    "Rotate both, then run the job again.",
  ].join("\n");
}
