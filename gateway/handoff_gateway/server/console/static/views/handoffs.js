import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { duration, plural, words } from "../format.js";
import { endsOf, turnsOf } from "../handoff-info.js";
import { poll } from "../poll.js";
import { handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";

const PAGE = 50;
const STATES = "offered accepted escalated completed refused failed cancelled timed_out".split(" ");

export function handoffs({ query, signal, pulse, report }) {
  const { state, agent, parent, before } = query;
  const [total, table, pager] = [h("span"), handoffTable(), ui.pager("handoffs", query, "before")];
  const nothing = Object.keys(query).length
    ? ui.empty("No handoff matches", h("a", { href: link("handoffs") }, "Clear the filters"))
    : noHandoffsYet();

  let [paused, loaded] = [false, false];
  async function show() {
    if (paused && loaded) return;
    const page = await get("v1/handoffs", { state, agent, parent, before, limit: PAGE });
    table.show(page.handoffs, nothing);
    pager.show(page.next);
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
        ui.field("Agent, route or queue", ui.search("agent", agent, "Either side")),
        parent && ui.field("Sub-tasks of", ui.search("parent", parent)),
        ui.field("State", ui.select("state", states, state)),
      ]),
      ui.filters("handoff", [ui.field("Go to id", ui.search("id", "", "A handoff's id"))], "Open"),
    ),
    h("div.card", table.element),
    pager.element,
  ];
}

export const stateBadge = ({ state, waiting_for: waitingFor }) => ui.badge(waitingFor ?? state);

export function handoffTable() {
  const summary = (row) =>
    h(
      "a.row",
      { href: handoffLink(row.id) },
      ui.marked(row.envelope.summary.slice(0, 300) || row.id),
    );
  const cuts = (row) =>
    turnsOf(row).flatMap(({ cut_by: rules, reply }) =>
      rules.map((rule) => (reply ? `${rule} in the reply` : rule)),
    );
  const found = (row) => [
    row.exposed && [ui.badge("exposed", "reached the receiver"), " "],
    [...new Set(cuts(row))].map((cut) => [h("span.rule", cut), " "]),
  ];
  return ui.table(
    [
      ["State", stateBadge, "state"],
      ["Summary", summary, "main"],
      ["Route", (row) => ui.arrow(...endsOf(row)), "large"],
      ["Credential", found, "flags"],
      ["Mode", (row) => (row.turns ? "chat" : (row.envelope.mode ?? "stream")), "faint.narrow.spare"],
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
