import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { duration, plural, words } from "../format.js";
import { poll } from "../poll.js";
import { handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";

const PAGE = 50;
const MAX_REQUESTS = 4; // For one page, when two filters together leave few of each answer.
const STATES = "offered accepted escalated completed refused failed cancelled timed_out".split(" ");

export function handoffs({ query, signal, pulse, report }) {
  const { state, agent, before } = query;
  const [total, table, pager] = [h("span"), handoffTable(), ui.pager("handoffs", query, "before")];
  const nothing = (next) =>
    state || agent || before
      ? ui.empty(
          next ? "No match among the latest handoffs" : "No handoff matches",
          h("a", { href: link("handoffs") }, "Clear the filters"),
        )
      : noHandoffsYet();

  let [paused, loaded] = [false, false];
  async function show() {
    if (paused && loaded) return;
    const [rows, next] = await fetchPage({ state, agent, before });
    table.show(rows, nothing(next));
    pager.show(next);
    loaded = true;
  }
  const refresh = poll(signal, show, report);
  pulse.watch(signal, ({ states }) => {
    fill(
      total,
      `${plural(
        Object.values(states).reduce((a, b) => a + b),
        "handoff",
      )} on record`,
    );
  });

  function togglePause({ target }) {
    paused = !paused;
    target.textContent = paused ? "Resume updates" : "Pause updates";
    refresh();
  }

  const states = { "": "Any", ...Object.fromEntries(STATES.map((each) => [each, words(each)])) };
  return [
    ui.heading("Handoffs", total, h("button", { onclick: togglePause }, "Pause updates")),
    h(
      "div.toolbar",
      ui.filters("handoffs", [
        ui.field("Agent", ui.search("agent", agent, "Either side")),
        ui.field("State", ui.select("state", states, state)),
      ]),
      ui.filters("handoff", [ui.field("Go to id", ui.search("id", "", "A handoff's id"))], "Open"),
    ),
    h("div.card", table.element),
    pager.element,
  ];
}

async function fetchPage(filters) {
  const rows = [];
  let next = filters.before;
  for (let requests = 0; requests < MAX_REQUESTS; requests++) {
    const page = await get("v1/handoffs", { ...filters, before: next, limit: PAGE });
    rows.push(...page.handoffs);
    next = page.next;
    if (!next || rows.length >= PAGE) break;
  }
  return [rows, next];
}

export const cutBy = ({ request, reply }) => [...request.cut_by, ...(reply?.cut_by ?? [])];

export const stateBadge = ({ state, waiting_for: waitingFor }) => ui.badge(waitingFor ?? state);

export function handoffTable() {
  const summary = (row) =>
    h(
      "a.row",
      { href: handoffLink(row.id) },
      ui.marked(row.envelope.summary.slice(0, 300) || row.id),
    );
  const guard = (rules) =>
    rules.length > 0 && h("span.rule", { title: rules.join(", ") }, rules.join(", "));
  return ui.table(
    [
      ["State", stateBadge, "state"],
      ["Summary", summary, "main"],
      ["Route", (row) => ui.arrow(row.from, row.envelope.to), "large"],
      ["Cut over by", (row) => guard(cutBy(row)), "medium"],
      ["Mode", (row) => row.envelope.mode ?? "stream", "faint.narrow.spare"],
      ["Opened", (row) => ui.time(row.created_at), "faint.when"],
      [
        "Took",
        (row) => row.ended_at && duration(row.ended_at - row.created_at),
        "number.faint.wide",
      ],
    ],
    (row) => row.id,
  );
}

export const noHandoffsYet = () =>
  ui.empty(
    "No handoffs yet",
    "They appear here as they are opened. For sample traffic, run ",
    h("code", "handoff-gateway demo --console"),
  );
