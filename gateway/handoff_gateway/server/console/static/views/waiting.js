import { get } from "../api.js";
import { decisionButtons } from "../decisions.js";
import { h, redrawList } from "../dom.js";
import { duration, plural, words } from "../format.js";
import { endsOf, heldTurn, turnName } from "../handoff-info.js";
import { poll } from "../poll.js";
import { handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";
import { stateBadge } from "./handoffs.js";
import { refusal } from "./timeline.js";

const PAGE = 25;

export function waiting({ query, signal, pulse, report }) {
  const [list, pager] = [h("div.slot"), ui.pager("waiting", query, "before")];
  const advice = "Reviews, escalations and dead letters appear here.";
  const nothing = h("div.card", { hidden: true }, ui.empty("Nothing waits for you", advice));

  const onDecided = () => [refresh, pulse.refresh].forEach((run) => run());
  async function show() {
    const page = await get("v1/handoffs", { waiting: true, before: query.before, limit: PAGE });
    // A later page that has been worked off says nothing of the first.
    if (query.before && !page.handoffs.length && !signal.aborted)
      return location.replace(link("waiting"));
    const items = page.handoffs.map((info) => ({ info, patience: patience(info, pulse.now()) }));
    redrawList(list, items, {
      key: ({ info }) => info.id,
      create: () => h("article.card.waiting"),
      render: (each) => item(each, onDecided),
    });
    nothing.hidden = items.length > 0;
    pager.show(page.next);
  }
  const refresh = poll(signal, show, report);
  return [
    ui.heading("Waiting", "Handoffs that need a person's decision"),
    list,
    nothing,
    pager.element,
  ];
}

function patience({ deadline, ended_at: endedAt }, now) {
  if (endedAt) return "timed out, so a retry is a new handoff";
  return deadline - now < 60
    ? "times out within a minute"
    : `times out in ${duration(Math.floor((deadline - now) / 60) * 60)}`;
}

function item({ info, patience: left }, onDecided) {
  const { id, envelope } = info;
  return [
    h(
      "div.stack",
      h(
        "h2.inline",
        stateBadge(info),
        h("a.row.clamp", { href: handoffLink(id) }, ui.marked(envelope.summary || id)),
      ),
      h(
        "p.faint",
        ui.arrow(...endsOf(info, heldTurn(info))),
        " · opened ",
        ui.time(info.created_at),
        ` · ${left}`,
      ),
      reason(info),
    ),
    decisionButtons(info, onDecided),
  ];
}

function reason(info) {
  if (info.waiting_for === "review") {
    const held = heldTurn(info);
    const rules = held.cut_by.map((rule) => [h("span.rule", rule), " "]);
    return h(
      "p",
      `Holding ${turnName(info, held)}`,
      rules.length ? [" after a finding of ", rules] : ". ",
      h("a", { href: handoffLink(info.id) }, "Read the redacted text"),
    );
  }
  const last = info.attempts.at(-1);
  if (!last) return null;
  const tried = plural(info.attempts.length, "attempt");
  return last.refusal
    ? refusal(last.refusal)
    : h("p", `After ${tried}: `, ui.marked(last.message || words(last.ending)));
}
