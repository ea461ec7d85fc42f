// The frame around the views. A view is a function from `{ query, signal, pulse, report }` to its
// elements; `signal` aborts when it is left, and `report` shows an error, or with null clears it.

import { fill, h, redraw } from "./dom.js";
import { count } from "./format.js";
import { listenForShortcuts, showShortcuts } from "./keyboard.js";
import { Pulse } from "./pulse.js";
import { currentRoute, link } from "./route.js";
import { themeButton } from "./theme.js";
import { agents } from "./views/agents.js";
import { audit } from "./views/audit.js";
import { board, entry } from "./views/board.js";
import { credential, findings } from "./views/findings.js";
import { handoff } from "./views/handoff.js";
import { handoffs } from "./views/handoffs.js";
import { overview } from "./views/overview.js";
import { playground } from "./views/playground.js";
import { traffic } from "./views/traffic.js";
import { waiting } from "./views/waiting.js";
import { empty, toasts } from "./widgets.js";

const VIEWS = {
  ...{ overview, findings, credential, handoffs, handoff, waiting },
  ...{ agents, traffic, board, entry, audit, playground },
};
const SECTION_OF = { credential: "findings", handoff: "handoffs", entry: "board" };
const NOT_IN_RELAYS = ["handoffs", "waiting", "agents"];
const SECTIONS = {
  overview: "Overview",
  findings: "Findings",
  handoffs: "Handoffs",
  waiting: "Waiting",
  agents: "Agents",
  traffic: "Traffic",
  board: "Blackboard",
  audit: "Audit",
  playground: "Playground",
};

export const brand = () =>
  h("div.brand", h("img", { src: "console/static/icon.svg", alt: "" }), "Handoff Gateway");

export function shell(signal, signOut) {
  const pulse = new Pulse(signal);
  const tabs = Object.fromEntries(
    Object.entries(SECTIONS).map(([view, name]) => [view, h("a", { href: link(view) }, name)]),
  );
  const waitingCount = tabs.waiting.appendChild(h("span.count"));
  const [status, banners] = [h("div.status"), h("div.banners", { role: "alert" })];
  const main = h("main", { tabindex: -1 });
  let [visit, section, viewError] = [new AbortController(), "", null];

  function update() {
    const waitingNow = pulse.latest?.waiting;
    fill(waitingCount, waitingNow > 0 && count(waitingNow));
    for (const view of NOT_IN_RELAYS) tabs[view].hidden = Boolean(pulse.latest?.is_relay);
    const title = `${SECTIONS[section] ?? "Not found"} · Handoff Gateway`;
    document.title = waitingNow ? `(${waitingNow}) ${title}` : title;
    const [tone, label] = pulse.error ? ["bad", "Reconnecting"] : ["good", "Live"];
    fill(status, h(`span.dot.${tone}`), label, h("span.faint", pulse.latest?.version));
    redraw(banners, problems(pulse, viewError), (all) => all.map((text) => h("p", text)));
  }

  function navigate() {
    const { view, query } = currentRoute();
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    visit.abort();
    visit = new AbortController();
    [section, viewError] = [SECTION_OF[view] ?? view, null];
    for (const [name, tab] of Object.entries(tabs))
      tab.ariaCurrent = name === section ? "page" : null;
    const report = (error) => {
      viewError = error;
      update();
    };
    const context = { query, pulse, report, signal: AbortSignal.any([signal, visit.signal]) };
    const filter = main.contains(document.activeElement) && document.activeElement.name;
    fill(main, (Object.hasOwn(VIEWS, view) ? VIEWS[view] : notFound)(context));
    ((filter && main.querySelector(`[name="${filter}"]`)) || main).focus({ preventScroll: true });
    scrollTo(0, 0);
    update();
  }

  fill(
    document.body,
    h(
      "div.shell",
      h("aside", brand(), h("nav", { "aria-label": "Sections" }, Object.values(tabs))),
      h("div.page", banners, main),
      h(
        "footer",
        status,
        themeButton(),
        h("button.quiet.wide", { onclick: showShortcuts }, "Keyboard shortcuts"),
        h("button.quiet", { onclick: () => signOut() }, "Sign out"),
      ),
    ),
    toasts,
  );
  pulse.addEventListener("beat", update);
  addEventListener("hashchange", navigate, { signal });
  listenForShortcuts(signal);
  navigate();
}

function problems({ error, latest }, viewError) {
  const observing = latest?.observing.join(", ");
  return [
    error ? `${error.message} What you see may be out of date. Trying again…` : viewError?.message,
    latest?.writable === false && "The store refuses writes, so no new handoff can be opened.",
    observing && `Redaction is off for ${observing}: findings are counted and pass unchanged.`,
  ].filter(Boolean);
}

const notFound = () =>
  empty("No such page", h("a", { href: link("overview") }, "Go to the overview"));
