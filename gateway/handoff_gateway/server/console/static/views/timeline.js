// What happened to a handoff, from its attempts and its audit records.

import { h } from "../dom.js";
import { asText, clock, count, duration, words } from "../format.js";
import { facts, marked, tone } from "../widgets.js";

// Other records repeat what the attempts say.
const TOLD = {
  cutover: ({ agent, detail }) => ["warn", `Cut over by ${detail}, in the text of ${agent}`],
  write: ({ key }, info) => !info.turns && ["plain", `${written(key)} stored`],
  read: ({ agent }) => ["plain", `${agent} read an entry`],
  escalated: () => ["warn", "Escalated to an operator"],
  release: () => ["good", "Released by the operator"],
  deny: () => ["bad", "Denied by the operator"],
  retry: () => ["active", "Retried by the operator"],
  reroute: ({ detail }) => ["active", `Rerouted to ${detail} by the operator`],
};

const written = (key) =>
  ({ reply: "Reply", failure: "Failure report" })[key.split("/")[3]] ?? "Request";
const sentence = (name) => name[0].toUpperCase() + words(name.slice(1));
const ENDING_TONES = { completed: "good", cancelled: "plain" };
const endingTone = (ending) => (ending ? (ENDING_TONES[ending] ?? "bad") : "active");

export const refusal = ({ kind, evidence, recovery, disposition }) =>
  h(
    "div.refusal",
    facts({
      Refusal: `${kind}, ${disposition}`,
      Evidence: evidence && marked(asText(evidence)),
      Recovery: recovery && marked(asText(recovery)),
    }),
  );

export function timeline(info, records, end) {
  const start = info.created_at;
  const moments = [
    [start, "plain", `Opened by ${info.from}`],
    ...info.attempts.flatMap(momentsOf),
    ...records
      .filter(({ action }) => Object.hasOwn(TOLD, action))
      .map((record) => [record.time, TOLD[record.action](record, info)])
      .flatMap(([time, told]) => (told ? [[time, ...told]] : [])),
  ];
  if (info.ended_at && info.attempts.at(-1)?.ended_at !== info.ended_at) {
    moments.push([info.ended_at, tone(info.state), sentence(info.state)]);
  }
  const item = ({ moment: [time, colour, text, detail], times }) =>
    h(
      "li",
      h(`span.dot.${colour}`),
      h("div", text, times > 1 && ` (${count(times)} times)`, detail),
      h("time.faint", { title: clock(time) }, time > start && `+${duration(time - start)}`),
    );
  return h(
    "div.padded.stack",
    info.attempts.length > 0 &&
      h(
        "div.lanes",
        info.attempts.map((each) => lane(each, start, end)),
      ),
    h("ol.timeline", withoutRepeats(moments.sort(([a], [b]) => a - b)).map(item)),
  );
}

function withoutRepeats(moments) {
  const runs = [];
  for (const moment of moments) {
    if (runs.at(-1)?.moment[2] === moment[2]) runs.at(-1).times++;
    else runs.push({ moment, times: 1 });
  }
  return runs;
}

function momentsOf(attempt) {
  const { number, target, ending, message } = attempt;
  const detail = attempt.refusal
    ? refusal(attempt.refusal)
    : message && h("p.faint", marked(message));
  return [
    [attempt.started_at, "plain", `Attempt ${number} offered to ${target}`],
    [attempt.accepted_at, "active", `Accepted by ${attempt.agent}`],
    [attempt.ended_at, endingTone(ending), ending && sentence(ending), detail],
  ].filter(([time]) => time !== null);
}

/** An attempt as a bar: pale while it is on offer, and solid once accepted. */
function lane(attempt, start, end) {
  const percent = (seconds) => `${(100 * seconds) / Math.max(end - start, 1e-6)}%`;
  const part = (selector, from, to) =>
    h(selector, { style: { left: percent(from - start), width: percent(Math.max(0, to - from)) } });
  const { started_at: started, accepted_at: accepted } = attempt;
  const [ended, name] = [attempt.ended_at ?? end, attempt.agent ?? attempt.target];
  return [
    h("span.ellipsis", { title: name }, `${attempt.number}. ${name}`),
    h(
      `span.lane.${endingTone(attempt.ending)}`,
      part("span.offered", started, accepted ?? ended),
      accepted !== null && part("span", accepted, ended),
    ),
  ];
}
