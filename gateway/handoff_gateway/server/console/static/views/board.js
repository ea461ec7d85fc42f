// The blackboard's keys, and one entry with its versions and its readers.

import { boardPath, get } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes } from "../format.js";
import { load } from "../poll.js";
import { link } from "../route.js";
import * as ui from "../widgets.js";
import { auditTable } from "./audit.js";

const PAGE = 50;

export function board({ query, signal }) {
  const { prefix, after } = query;
  const table = ui.table(
    [
      ["Key", ({ key }) => h("a.row.mono", { href: link("entry", { key }) }, key), "main"],
      ["Version", (row) => `v${row.version}`, "narrow"],
      ["Author", (row) => row.author, "medium"],
      ["Written", (row) => ui.time(row.time), "faint.when"],
      ["Size", (row) => bytes(row.size), "number.faint"],
    ],
    (row) => row.key,
  );
  const folders = h("nav.folders", { "aria-label": "Folders" });
  const pager = ui.pager("board", query, "after", ["First", "Next"]);
  const nothing = prefix
    ? ui.empty("No key starts like this", h("a", { href: link("board") }, "Clear the filter"))
    : ui.empty(
        "The blackboard is empty",
        "Every ended stream is sealed here, beside what agents write.",
      );

  async function show() {
    const [page, below] = await Promise.all([
      get("v1/board", { prefix, after, limit: PAGE }),
      get("console/api/folders", { prefix, after: query.folders }),
    ]);
    const above = prefix?.replace(/[^/]*\/?$/, "");
    const folder = (to, label) => h("a.tag.mono", { href: link("board", { prefix: to }) }, label);
    fill(
      folders,
      prefix && folder(above, `← ${above || "all keys"}`),
      below.folders.map((each) => folder(each, each)),
      query.folders && h("a", { href: link("board", { prefix }) }, "First folders"),
      below.next && h("a", { href: link("board", { prefix, folders: below.next }) }, "More folders"),
    );
    table.show(page.entries, nothing);
    pager.show(page.next);
  }
  const refresh = load(signal, show, (error) => {
    if (error) table.show([], ui.empty("The keys cannot be listed", error.message));
  });
  return [
    ui.heading(
      "Blackboard",
      "Reads are audited, yours too",
      h("button", { onclick: refresh }, "Refresh"),
    ),
    ui.filters("board", [
      ui.field("Key prefix", ui.search("prefix", prefix, "output/researcher/")),
    ]),
    folders,
    h("div.card", table.element),
    pager.element,
  ];
}

export function entry({ query, signal, report }) {
  const { key = "", version, before } = query;
  const content = h("div.slot");
  const [trail, pager] = [auditTable({ withKeys: false }), ui.pager("entry", query, "before")];

  async function show() {
    const page = await get("v1/audit", { key, before, limit: PAGE });
    const advice = "The audit trail has no read or write of this key.";
    trail.show(page.records, ui.empty("No records", advice));
    pager.show(page.next);
    try {
      const [found, { versions }] = await Promise.all([
        get(boardPath(key), { version }),
        get(boardPath(key), { history: "true" }),
      ]);
      fill(content, versionCards(found, versions));
    } catch (error) {
      fill(content, h("div.card", missing(query, error)));
    }
  }
  const refresh = load(signal, show, report);
  return [
    ui.heading(h("span.mono", key), null, h("button", { onclick: refresh }, "Refresh")),
    content,
    ui.card("Who read and wrote it", trail.element),
    pager.element,
  ];
}

function missing({ key, version }, error) {
  const ways = [
    version && [h("a", { href: link("entry", { key }) }, "See its latest version"), " · "],
    h("a", { href: link("board") }, "See all keys"),
  ];
  return error.code === "not_found"
    ? ui.empty("Not on the blackboard", "It was deleted, has expired or never was. ", ways)
    : ui.empty("This entry cannot be shown", error.message, " ", ways);
}

function versionCards(found, versions) {
  const about = h(
    "span.faint",
    `${found.author}, `,
    ui.time(found.time),
    found.expires_at && [" · expires ", ui.time(found.expires_at)],
  );
  const items = versions.toReversed().map((each) => versionItem(each, found));
  return h(
    "div.columns",
    ui.card(`Version ${found.version}`, h("div.padded", ui.code(found.value)), about),
    ui.card("Versions", h("ul.versions", items)),
  );
}

function versionItem({ key, version, author, time, size }, shown) {
  return h(
    "li",
    h(
      "a.row",
      {
        href: link("entry", { key, version }),
        "aria-current": version === shown.version && "true",
      },
      h("b", `v${version}`),
      h("span.ellipsis", { title: author }, author),
      h("span.faint", ui.time(time), ` · ${bytes(size)}`),
    ),
  );
}
