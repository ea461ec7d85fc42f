// One handoff: its text, its outcome, its history and its family.

import { get, handoffPath } from "../api.js";
import { decisionButtons } from "../decisions.js";
import { fill, h, redraw } from "../dom.js";
import { count, duration } from "../format.js";
import { endsOf } from "../handoff-info.js";
import { poll } from "../poll.js";
import { go, handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";
import { findingList } from "./findings.js";
import { stateBadge } from "./handoffs.js";
import { Streams } from "./streams.js";
import { refusal, timeline } from "./timeline.js";

const PAGE = 1000;
const MAX_PAGES = 10; // Of a timeline's records. The audit trail has any earlier ones.
const FINDINGS_SHOWN = 20;

export function handoff({ query: { id = "" }, signal, pulse, report }) {
  const slots = Array.from({ length: 6 }, () => h("div.slot"));
  const [head, outcome, found, history, family, envelope] = slots;
  const streams = new Streams(id, signal, () => refresh());
  const columns = h(
    "div.columns",
    h("div.stack", streams.element, outcome),
    h("div.stack", found, history, family, envelope),
  );
  const readTrail = trailReader(id);
  const onDecided = (next) => {
    pulse.refresh();
    if (next === id) refresh();
    else go("handoff", { id: next });
  };

  async function show() {
    const [info, tree, trail, { findings }] = await Promise.all([
      get(handoffPath(id)),
      get(`console/api/family/${encodeURIComponent(id)}`),
      readTrail(),
      get("v1/findings", { handoff: id, limit: PAGE }),
    ]);
    // An id can be used again, and findings are kept for longer than handoffs.
    const own = findings.filter((each) => each.time >= info.created_at - 1);
    columns.hidden = false;
    const { state, waiting_id: waitingId, retried_as: retriedAs, result, error } = info;
    const shown = [state, waitingId, retriedAs, info.exposed, info.envelope, endsOf(info)];
    redraw(head, shown, () => header(info, onDecided));
    redraw(outcome, [state, result, error], () => info.ended_at && outcomeOf(info));
    redraw(found, own, () => own.length > 0 && findingsOf(id, own));
    redraw(envelope, info.envelope, () => ui.card("Envelope", envelopeOf(info)));
    redraw(
      family,
      tree,
      () => tree.children.length > 0 && ui.card("Sub-tasks", branch([tree], id)),
    );
    const end = info.attempts.at(-1)?.ended_at ?? pulse.now();
    const label = trail.next ? "Earlier records are in the audit trail" : "Audit trail";
    const all = h("a", { href: link("audit", { handoff: id }) }, label);
    redraw(history, [info, trail.records[0], end], () =>
      ui.card("Timeline", timeline(info, trail.records, end), all),
    );
    await streams.update(info, own);
  }

  const onError = (error) => {
    if (!["unknown_id", "not_found"].includes(error?.code)) return report(error);
    const advice = "The id may be mistyped, or the handoff older than the gateway keeps them. ";
    const back = h("a", { href: link("handoffs") }, "See all handoffs");
    redraw(head, "gone", () => h("div.card", ui.empty("No such handoff", advice, back)));
    columns.hidden = true;
  };
  fill(head, ui.heading("Loading…"));
  const refresh = poll(signal, show, onError);
  return [head, columns];
}

/** A function that gives a handoff's audit records. It reads them again only when there is news. */
function trailReader(id) {
  const read = (before, limit) => get("v1/audit", { handoff: id, before, limit });
  let [newest, trail] = [undefined, null];
  return async () => {
    const { next: latest } = await read(null, 1);
    if (latest === newest) return trail;
    const records = [];
    let [next, pages] = [null, 0];
    do {
      const page = await read(next, PAGE);
      records.push(...page.records);
      next = page.next;
    } while (next && ++pages < MAX_PAGES);
    [newest, trail] = [latest, { records, next }];
    return trail;
  };
}

function header(info, onDecided) {
  const agent = (name) => h("a", { href: link("handoffs", { agent: name }) }, name);
  const retry = info.retried_as;
  const about = h(
    "span.inline",
    stateBadge(info),
    info.exposed && ui.badge("exposed", "a credential reached the receiver"),
    ui.arrow(...endsOf(info).map(agent)),
    h("span.mono", info.id),
    retry && h("span", "retried as ", h("a.mono", { href: handoffLink(retry) }, retry)),
  );
  const title = h("span.clamp", ui.marked(info.envelope.summary || info.id));
  return ui.heading(title, about, decisionButtons(info, onDecided));
}

function findingsOf(id, records) {
  const shown = records.toSorted((a, b) => b.exposed - a.exposed).slice(0, FINDINGS_SHOWN);
  const all = h("a", { href: link("findings", { handoff: id, by: "place" }) }, "See all");
  return ui.card("Findings", findingList(shown), shown.length < records.length && all);
}

function outcomeOf(info) {
  const body = h(
    "div.padded.stack",
    h("p.inline", ui.badge(info.state), `after ${duration(info.ended_at - info.created_at)}`),
    info.refusal && refusal(info.refusal),
    info.error && h("p", h("code", info.error.code), " ", ui.marked(info.error.message)),
    info.result !== null && ui.code(info.result),
  );
  return ui.card("Outcome", body);
}

function envelopeOf({ envelope, created_at: createdAt, deadline }) {
  const { mode = "stream", summary, parent, keys, done, todo, facts, params } = envelope;
  const key = (name) => h("div", h("a.mono", { href: link("entry", { key: name }) }, name));
  return h(
    "div.padded",
    ui.facts({
      Summary: summary.length > 100 && ui.marked(summary),
      To: envelope.to,
      Mode: mode,
      Watchers: envelope.watchers?.join(", "),
      Lends: envelope.lend?.join(", "),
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

function branch(members, currentId, more) {
  const leaf = (member) => {
    const { id, to, summary, state, children, omitted } = member;
    return h(
      "li",
      h(
        "a.row",
        { href: handoffLink(id), title: summary, "aria-current": id === currentId && "true" },
        h("b", to),
        h("span.ellipsis", ui.marked(summary)),
        ui.badge(state),
      ),
      children.length + omitted > 0 && branch(children, currentId, omitted > 0 && rest(member)),
    );
  };
  return h("ul.tree", members.map(leaf), more);
}

const rest = ({ id, omitted }) =>
  h("li", h("a", { href: link("handoffs", { parent: id }) }, `and ${count(omitted)} more`));
