import { get } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { poll } from "../poll.js";
import { handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";

const PAGE = 50;
const ALARMING = { read_denied: "failed", deny: "failed", cutover: "review" };

export function audit({ query, signal, report }) {
  const { agent, handoff, key, before } = query;
  const [table, pager] = [auditTable({ withKeys: true }), ui.pager("audit", query, "before")];
  const nothing = Object.keys(query).length
    ? ui.empty("No record matches", h("a", { href: link("audit") }, "Clear the filters"))
    : ui.empty(
        "Nothing has happened yet",
        "Handoffs, reads, writes and decisions are recorded here.",
      );

  async function show() {
    const filters = { agent, handoff, key, ...ui.period(query) };
    const page = await get("v1/audit", { ...filters, before, limit: PAGE });
    table.show(page.records, nothing);
    pager.show(page.next);
  }
  poll(signal, show, report);

  return [
    ui.heading(
      "Audit trail",
      "Who did what, and when. Records name things, and never hold their content.",
    ),
    ui.filters("audit", [
      ui.field("Agent", ui.search("agent", agent)),
      ui.field("Handoff", ui.search("handoff", handoff)),
      ui.field("Key", ui.search("key", key)),
      ui.periodFields(query),
    ]),
    h("div.card", table.element),
    pager.element,
  ];
}

export function auditTable({ withKeys }) {
  const what = ({ key, version, detail }) => [
    withKeys && key && [h("a.mono", { href: link("entry", { key }) }, key), " "],
    version && h("span.faint", `v${version} `),
    detail,
  ];
  const handoff = ({ handoff: id }) => id && h("a.row.mono", { href: handoffLink(id) }, id);
  return ui.table(
    [
      ["Time", (row) => ui.time(row.time), "faint.when"],
      ["Agent", (row) => h("b", row.agent), "medium"],
      ["Action", ({ action }) => ui.badge(ALARMING[action] ?? action, words(action)), "state"],
      ["What", what, "grow"],
      ["Handoff", handoff, "large"],
    ],
    (row) => JSON.stringify(row),
  );
}
