// One handoff: its text, its outcome, its history and its family.

import { get, handoffPath } from "../api.js";
import { decisionButtons } from "../decisions.js";
import { fill, h, redraw } from "../dom.js";
import { duration } from "../format.js";
import { poll } from "../poll.js";
import { go, handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";
import { stateBadge } from "./handoffs.js";
import { Streams } from "./streams.js";
import { refusal, timeline } from "./timeline.js";

export function handoff({ query: { id = "" }, signal, pulse, report }) {
  const [head, outcome, history, family, envelope] = Array.from({ length: 5 }, () => h("div.slot"));
  const streams = new Streams(id, signal, () => refresh());
  const page = h(
    "div.slot",
    head,
    h(
      "div.columns",
      h("div.stack", streams.element, outcome),
      h("div.stack", history, family, envelope),
    ),
  );
  const onDecided = (next) => {
    pulse.refresh();
    if (next === id) refresh();
    else go("handoff", { id: next });
  };

  async function show() {
    const [info, tree, trail] = await Promise.all([
      get(handoffPath(id)),
      get(`console/api/family/${encodeURIComponent(id)}`),
      get("v1/audit", { handoff: id, limit: 100 }),
    ]);
    redraw(head, [info.state, info.waiting_for], () => header(info, onDecided));
    redraw(outcome, info.ended_at, () => info.ended_at && ui.card("Outcome", outcomeOf(info)));
    redraw(envelope, info.envelope, () => ui.card("Envelope", envelopeOf(info)));
    redraw(
      family,
      tree,
      () => tree.children.length > 0 && ui.card("Sub-tasks", branch([tree], id)),
    );
    const end = info.attempts.at(-1)?.ended_at ?? pulse.now();
    redraw(history, [info, trail, end], () =>
      ui.card("Timeline", timeline(info, trail.records, end)),
    );
    await streams.update(info);
  }

  const onError = (error) => {
    if (!["unknown_id", "not_found"].includes(error?.code)) return report(error);
    const advice = "The id may be mistyped, or the handoff older than the gateway keeps them. ";
    const back = h("a", { href: link("handoffs") }, "See all handoffs");
    redraw(page, "gone", () => h("div.card", ui.empty("No such handoff", advice, back)));
  };
  fill(head, ui.heading("Loading…"));
  const refresh = poll(signal, show, onError);
  return page;
}

function header(info, onDecided) {
  const agent = (name) => h("a", { href: link("handoffs", { agent: name }) }, name);
  const about = h(
    "span.inline",
    stateBadge(info),
    ui.arrow(agent(info.from), agent(info.envelope.to)),
    h("span.mono", info.id),
  );
  const title = h("span.clamp", ui.marked(info.envelope.summary || info.id));
  return ui.heading(title, about, decisionButtons(info, onDecided));
}

function outcomeOf(info) {
  return h(
    "div.padded.stack",
    h("p.inline", ui.badge(info.state), `after ${duration(info.ended_at - info.created_at)}`),
    info.refusal && refusal(info.refusal),
    info.error && h("p", h("code", info.error.code), " ", ui.marked(info.error.message)),
    info.result !== null && ui.code(info.result),
  );
}

function envelopeOf({ envelope, created_at: createdAt, deadline }) {
  const { mode = "stream", summary, parent, keys, done, todo, facts, params } = envelope;
  const key = (name) => h("div", h("a.mono", { href: link("entry", { key: name }) }, name));
  return h(
    "div.padded",
    ui.facts({
      Summary: summary.length > 100 && ui.marked(summary),
      Mode: mode,
      "On risk": envelope.on_risk,
      Opened: ui.time(createdAt),
      Deadline: ui.time(deadline),
      Parent: parent && h("a.mono", { href: handoffLink(parent) }, parent),
      Thread: envelope.thread,
      Trace: envelope.traceparent && h("span.mono", envelope.traceparent.split("-")[1]),
      Keys: keys?.map(key),
      Done: done && ui.code(done),
      "To do": todo && ui.code(todo),
      Facts: facts && ui.code(facts),
      Params: params && ui.code(params),
    }),
  );
}

function branch(members, currentId, omitted = 0) {
  const leaf = ({ id, to, summary, state, children, omitted: more }) =>
    h(
      "li",
      h(
        "a.row",
        { href: handoffLink(id), "aria-current": id === currentId && "true" },
        h(`span.dot.${ui.tone(state)}`, { role: "img", "aria-label": state, title: state }),
        h("b", to),
        h("span.ellipsis", ui.marked(summary)),
      ),
      children.length + more > 0 && branch(children, currentId, more),
    );
  return h("ul.tree", members.map(leaf), omitted > 0 && h("li.faint", `and ${omitted} more`));
}
