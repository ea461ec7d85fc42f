// Which credentials were seen, where, and whether a reader had them. No page has a value.

import { get, post, put, remove } from "../api.js";
import { h, redraw } from "../dom.js";
import { count, plural } from "../format.js";
import { poll } from "../poll.js";
import { credentialLink, go, handoffLink, link } from "../route.js";
import * as ui from "../widgets.js";

const PAGE = 50;
const EXPOSURES = { "": "Any", true: "exposed", false: "not exposed" };

export function findings({ query, signal, report }) {
  const { rule, agent, exposed, handoff, before, by } = query;
  const regrouped = { ...query, by: !by && "place", before: null, handoff: null };
  const onChanged = () => refresh();
  const table = by ? placeTable() : credentialTable(onChanged);
  const [pager, allowed] = [ui.pager("findings", query, "before"), h("div.slot")];
  const nothing = Object.keys(query).some((name) => name !== "by")
    ? ui.empty("No finding matches", h("a", { href: link("findings") }, "Clear the filters"))
    : ui.empty("Nothing found so far", h("a", { href: link("playground") }, "Try the scanner"));

  async function show() {
    const filters = { rule, agent, exposed, handoff, ...ui.period(query), before, limit: PAGE };
    const [page, allowances] = await Promise.all([
      get(by ? "v1/findings" : "v1/findings/credentials", filters),
      get("v1/findings/allowed"),
    ]);
    table.show(page.findings ?? page.credentials, nothing);
    pager.show(page.next);
    redraw(allowed, allowances.allowed, (all) => all.length > 0 && allowedCard(all, onChanged));
  }
  const refresh = poll(signal, show, report);

  return [
    ui.heading(
      "Findings",
      "Rotate what is exposed: a reader had it in the clear.",
      h("a.button", { href: link("findings", regrouped) }, by ? "By credential" : "By place"),
      h("button", { onclick: lookUp }, "Look up a credential"),
    ),
    ui.filters("findings", [
      ui.field("Rule", ui.search("rule", rule)),
      ui.field("Agent", ui.search("agent", agent, "Either side")),
      handoff && by && ui.field("Handoff", ui.search("handoff", handoff)),
      ui.field("Exposure", ui.select("exposed", EXPOSURES, exposed)),
      h("input", { type: "hidden", name: "by", value: by }),
      ui.periodFields(query),
    ]),
    h("div.card", table.element),
    pager.element,
    allowed,
  ];
}

export function credential({ query, signal, report }) {
  const { fingerprint = "", before } = query;
  const [summary, places] = [h("div.slot"), placeTable({ withRules: false })];
  const pager = ui.pager("credential", query, "before");
  const back = h("a", { href: link("findings") }, "See all findings");

  async function show() {
    const [{ credentials }, page] = await Promise.all([
      get("v1/findings/credentials", { fingerprint }),
      get("v1/findings", { fingerprint, before, limit: PAGE }),
    ]);
    const found = credentials.find((each) => each.fingerprint === fingerprint);
    redraw(summary, found ?? null, () =>
      found ? summaryOf(found, refresh) : ui.heading("No such credential"),
    );
    places.show(found ? page.findings : [], ui.empty("No record of it is kept", back));
    pager.show(found && page.next);
  }
  const refresh = poll(signal, show, report);
  return [summary, ui.card("Where it was seen", places.element, back), pager.element];
}

function summaryOf(found, onChanged) {
  const { rules, fingerprint, exposed, exposed_to: exposedTo } = found;
  const about = h("span.inline", statusOf(found), h("span.mono", fingerprint));
  return [
    ui.heading(rules.join(", "), about, allowButton(found, onChanged)),
    exposed &&
      !found.allowed &&
      h("p.alarm", h("b", "Rotate it. "), `It reached ${exposedTo.join(", ")} in the clear.`),
    ui.card(
      "Summary",
      h(
        "div.padded",
        ui.facts({
          "First seen": ui.time(found.first_time),
          "Last seen": ui.time(found.time),
          "Sent by": found.from.join(", "),
          "Meant for": found.to.join(", "),
          Reached: exposedTo.join(", "),
          Seen: plural(found.count, "time"),
          Confidence: found.confidence,
        }),
      ),
    ),
  ];
}

function statusOf({ allowed, exposed, passed }) {
  if (allowed) return ui.badge("allowed");
  return ui.badge(exposed ? "exposed" : passed ? "passed" : "stopped");
}

const titleOf = ({ rules, fingerprint }) => [
  rules.join(", "),
  " ",
  h("span.faint.mono", fingerprint.slice(0, 8)),
];
const credentialRow = (row) => h("a.row", { href: credentialLink(row.fingerprint) }, titleOf(row));
const labelled = (label, ...content) => [h("span.faint.compact", `${label} `), content];

function credentialTable(onChanged) {
  const receivers = (row) => (row.exposed ? row.exposed_to : row.to).join(", ");
  return ui.table(
    [
      ["Status", statusOf, "outcome"],
      ["Credential", credentialRow, "main"],
      ["From and to", (row) => ui.arrow(row.from.join(", "), receivers(row)), "large"],
      ["Seen", (row) => labelled("seen", count(row.count)), "narrow.faint"],
      ["First seen", (row) => labelled("first", ui.time(row.first_time)), "faint.when"],
      ["Last seen", (row) => labelled("last", ui.time(row.time)), "faint.when"],
      ["", (row) => allowButton(row, onChanged), "act"],
    ],
    (row) => row.fingerprint,
  );
}

const outcomeOf = ({ exposed, action }) =>
  exposed ? ui.badge("exposed") : ui.badge(action === "passed" ? "passed" : "stopped", action);

function placeOf({ via, place, handoff, call, to }, selector) {
  const at = (href, what) => h(selector, { href }, `${place} of `, h("span.mono", what));
  if (handoff) return at(handoffLink(handoff), handoff);
  if (via === "board" && to !== "*") return at(link("entry", { key: to }), to);
  if (via === "relay" || via === "room") return at(link("traffic"), call ?? to);
  return `${place} of a ${via}`;
}

/** A record without a fingerprint counts a flood of values. */
const ruleOf = ({ rule, fingerprint }) =>
  fingerprint ? h("a", { href: credentialLink(fingerprint) }, rule) : `${rule} (many values)`;

function placeTable({ withRules = true } = {}) {
  return ui.table(
    [
      ["Outcome", outcomeOf, "outcome"],
      ["Place", (row) => placeOf(row, "a.row"), "main"],
      withRules && ["Rule", ruleOf, "medium"],
      ["From and to", (row) => ui.arrow(row.from, row.to), "large"],
      ["Seen", (row) => labelled("seen", count(row.count)), "narrow.faint"],
      ["Last seen", (row) => ui.time(row.time), "faint.when"],
    ].filter(Boolean),
    (row) => row.id,
  );
}

/** The findings of one handoff. */
export function findingList(records) {
  const item = (record) =>
    h(
      "li",
      h("div.inline", outcomeOf(record), ruleOf(record)),
      h("div.faint", `in the ${record.place}, `, ui.arrow(record.from, record.to)),
    );
  return h("ul.findings", records.map(item));
}

function allowedCard(allowances, onChanged) {
  const table = ui.table(
    [
      ["Credential", credentialRow, "main"],
      ["Why", (row) => ui.marked(row.note), "grow"],
      ["Since", (row) => ui.time(row.time), "faint.when"],
      ["", (row) => allowButton({ ...row, allowed: true }, onChanged), "act"],
    ],
    (row) => row.fingerprint,
  );
  table.show(allowances);
  return ui.card("Allowed", table.element, h("span.faint", "These pass unredacted"));
}

function allowButton(found, onChanged) {
  const path = `v1/findings/allowed/${found.fingerprint}`;
  const [verb, title, effect] = found.allowed
    ? ["Undo", "Hide this value again?", "It is redacted from now on, on every node."]
    : ["Allow", "Allow this value?", "If it is no secret: it passes unredacted, on every node."];

  function onclick() {
    const note = h("input", { maxlength: 200 });
    async function act() {
      await (found.allowed ? remove(path) : put(path, { note: note.value }));
      onChanged();
    }
    const why = !found.allowed && ui.field("Why it is no secret", note);
    ui.confirmDialog(title, [h("blockquote", titleOf(found)), h("p", effect), why], { verb, act });
  }
  return h("button", { onclick }, verb);
}

function lookUp() {
  const value = h("textarea.secret", { required: true, spellcheck: "false", autocomplete: "off" });
  async function act() {
    const answer = await post("v1/findings/match", { credential: value.value });
    const { credentials } = answer;
    if (!credentials.length && answer.other_secret) {
      throw new Error("No match, but findings recorded under another secret cannot be compared.");
    }
    if (!credentials.length) throw new Error("No finding is of this credential.");
    go("credential", { fingerprint: credentials[0].fingerprint });
  }
  const promise = h("p", "It is compared by its fingerprint, and neither stored nor logged.");
  const content = [ui.field("Credential", value), promise];
  ui.confirmDialog("Was it seen?", content, { verb: "Look up", act });
}
