// The pieces that views share.

import { fill, h, redraw, redrawList } from "./dom.js";
import { asText, clock, count, words } from "./format.js";
import { go, link } from "./route.js";

// A browser takes seconds to lay out much more than this.
export const MAX_SHOWN_CHARS = 200_000;

// The gateway counts every opening, also one that a sender wrote and did not close.
const MARKER = /(\[REDACTED:(?:[\w.-]+\])?)/;
const TONES = {
  accepted: "active",
  completed: "good",
  online: "good",
  stopped: "good",
  interrupted: "warn",
  passed: "warn",
  exposed: "bad",
  escalated: "warn",
  escalation: "warn",
  review: "warn",
  dead_letter: "warn",
  refused: "bad",
  failed: "bad",
  timed_out: "bad",
};

export const tone = (state) => TONES[state] ?? "plain";
export const badge = (state, label = words(state)) => h(`span.badge.${tone(state)}`, label);
export const arrow = (from, to) =>
  h("span.route", h("span", from), h("span.faint", " → "), h("span", to));

export function time(seconds) {
  const datetime = new Date(seconds * 1000).toISOString();
  return h("time", { datetime, title: datetime }, clock(seconds));
}

/** An agent's text with its markers picked out. `exposed` numbers those whose values got out. */
export function marked(text, exposed = []) {
  return text.split(MARKER).map((part, index) => {
    if (index % 2 === 0 || !part.endsWith("]")) return part;
    if (!exposed.includes((index - 1) / 2)) return h("mark", part);
    return h("mark.exposed", part, h("small", "reached the receiver"));
  });
}

export function code(value) {
  const text = asText(value);
  const more = text.length - MAX_SHOWN_CHARS;
  return h(
    "pre.code",
    { tabindex: 0 },
    marked(text.slice(0, MAX_SHOWN_CHARS)),
    more > 0 && h("p.note", `${count(more)} more characters are not shown.`),
  );
}

export const heading = (title, subtitle, ...extras) =>
  h("header.heading", h("div", h("h1", title), subtitle && h("p.faint", subtitle)), extras);

export const card = (title, body, extra) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), extra), body);

export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

/** Terms and their values, leaving out those that have none. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    Object.entries(pairs).map(([term, value]) => value && [h("dt", term), h("dd", value)]),
  );

export const bar = (share) =>
  h("span.bar", h("span", { style: { width: `${Math.min(100, 100 * share)}%` } }));

/**
 * A table that can be shown new rows. A column is `[title, cell(row), classes]`; the link with the
 * class `row` covers its whole row.
 */
export function table(columns, key) {
  const selector = (tag, classes) => (classes ? `${tag}.${classes}` : tag);
  const titles = columns.map(([title, , classes]) => h(selector("th", classes), title));
  const body = h("tbody");
  const grid = h("table", { hidden: true }, h("thead", h("tr", titles)), body);
  const instead = h("div", h("div.empty", "Loading…"));
  const render = (row) => columns.map(([, cell, classes]) => h(selector("td", classes), cell(row)));
  // A row's link lies over its cells, so it carries the whole text of those that are cut short.
  body.addEventListener("pointerover", ({ target }) => {
    const row = target.closest("tr");
    const isCut = (part) => part.clientWidth && part.scrollWidth > part.clientWidth;
    const cut = [...(row?.cells ?? [])].filter((cell) =>
      [cell, ...cell.querySelectorAll("span")].some(isCut),
    );
    if (row) row.title = cut.map((cell) => cell.textContent).join("\n");
  });
  return {
    element: h("div.table", grid, instead),
    show(rows, whenEmpty) {
      redrawList(body, rows, { key, create: () => h("tr", { tabindex: -1 }), render });
      grid.hidden = !rows.length;
      redraw(instead, rows.length ? null : whenEmpty.textContent, (text) => text && whenEmpty);
    },
  };
}

export const field = (label, control) => h("label.field", h("span", label), control);

export function select(name, options, chosen) {
  const option = ([value, label]) => h("option", { value, selected: value === chosen }, label);
  return h("select", { name }, Object.entries(options).map(option));
}

export const search = (name, value, placeholder) =>
  h("input", {
    type: "search",
    name,
    value,
    placeholder,
    spellcheck: "false",
    autocomplete: "off",
  });

export const periodFields = ({ since, until }) => [
  field("From", h("input", { type: "datetime-local", name: "since", value: since })),
  field("Until", h("input", { type: "datetime-local", name: "until", value: until })),
];

/** The times that those fields name. `until` takes in the whole of its minute. */
export const period = ({ since, until }) => ({
  since: Date.parse(since) / 1000,
  until: Date.parse(until) / 1000 + 59.99999,
});

/** A form whose fields are the query of `view`. */
export function filters(view, fields, verb = "Filter") {
  const apply = (event) => {
    event.preventDefault();
    const entries = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
    go(view, Object.fromEntries(entries));
  };
  // A date changes with each digit, so it waits for Enter as text does.
  const onchange = (event) => event.target.matches("select") && apply(event);
  const form = h("form.filters", { role: "search", onsubmit: apply, onchange }, fields);
  form.append(h("button", verb));
  return form;
}

/** Links to the first and the next page. `cursor` names the query's field. */
export function pager(view, query, cursor, [firstLabel, nextLabel] = ["Newest", "Older"]) {
  const to = (value, label) =>
    h("a.button", { href: link(view, { ...query, [cursor]: value }) }, label);
  const element = h("nav.pager", { "aria-label": "Pages" });
  const render = (next) => [query[cursor] && to(null, firstLabel), next && to(next, nextLabel)];
  return { element, show: (next) => redraw(element, next ?? null, render) };
}

export const toasts = h("div.toasts", { role: "status" });

export function toast(...message) {
  const element = h("div.toast", message);
  fill(toasts, element);
  setTimeout(() => element.remove(), 5000);
}

export function openDialog(title, ...content) {
  const onclose = () => dialog.remove();
  const dialog = h("dialog", { "aria-label": title, onclose }, h("h2", title), content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Closes once `act` has succeeded. If it throws, `explain` gives what to show. */
export function confirmDialog(title, content, options) {
  const { verb, act, style = "primary", explain = (error) => error.message } = options;
  const problem = h("p.problem", { role: "alert" });
  const submit = h(`button.${style}`, verb);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      fill(problem, await explain(error));
      submit.disabled = false;
      submit.hidden = error.code === "version_conflict"; // The same request would fail again.
    }
  }

  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const form = h("form", { onsubmit }, content, problem, h("div.actions", back, submit));
  const dialog = openDialog(title, form);
}
