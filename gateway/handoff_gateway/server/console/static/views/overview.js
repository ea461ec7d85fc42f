import { get } from "../api.js";
import { barChart, linear, logarithmic, timeChart } from "../charts.js";
import { fill, h, redraw } from "../dom.js";
import { compact, duration, plural } from "../format.js";
import { poll } from "../poll.js";
import { credentialLink, link } from "../route.js";
import { badge, card, empty, heading, time } from "../widgets.js";
import { handoffTable, noHandoffsYet } from "./handoffs.js";
import { metricsOff, trafficCard } from "./traffic.js";

const RECENT = 8;
const RULES_SHOWN = 6;
const EXPOSED_SHOWN = 4;

export function overview({ signal, pulse, report }) {
  const [evidence, tiles, findings] = [h("span", "Loading…"), h("div.tiles"), h("div")];
  const attention = h("div.slot");
  const tokens = timeChart("Tokens per second", [{ field: "tokens", label: "" }], linear, compact);
  const percentiles = [
    { field: "latency_p50", label: "p50" },
    { field: "latency_p99", label: "p99" },
  ];
  const latency = timeChart("Added latency", percentiles, logarithmic, duration);
  const charts = h(
    "div.charts",
    card("Tokens per second", tokens.element, tokens.readout),
    card("Added latency", latency.element, latency.readout),
    card("Findings by rule", findings, h("span.faint", "since start")),
  );
  const noCharts = h("div.card", { hidden: true }, metricsOff());
  const places = [trafficCard("upstream"), trafficCard("room")];
  const recent = handoffTable();
  const seeAll = h("a", { href: link("handoffs") }, "See all");
  const latestHandoffs = card("Latest handoffs", recent.element, seeAll);

  pulse.watch(signal, (latest) => {
    const { metrics, rules, profile, ruleset } = latest;
    const scanned = metrics ? ` · ${compact(metrics.scanned)} characters scanned` : "";
    fill(evidence, `${plural(rules, "rule")} in set ${ruleset} · ${profile} profile${scanned}`);
    redraw(attention, concerns(latest, pulse.samples), attentionCard);
    redraw(tiles, latest.states, (states) => Object.entries(TILES).map((it) => tile(it, states)));
    tiles.hidden = latestHandoffs.hidden = latest.is_relay;
    for (const place of places) place.element.hidden = !place.show(latest);
    [charts.hidden, noCharts.hidden] = [!metrics, Boolean(metrics)];
    if (!metrics) return;
    tokens.show(pulse.samples);
    latency.show(pulse.samples);
    redraw(findings, metrics.findings, (counts) =>
      Object.keys(counts).length
        ? barChart(counts, RULES_SHOWN)
        : empty("Nothing found so far", h("a", { href: link("playground") }, "Try the scanner")),
    );
  });

  const showRecent = async () => {
    recent.show((await get("v1/handoffs", { limit: RECENT })).handoffs, noHandoffsYet());
  };
  poll(signal, showRecent, report);

  return [
    heading("Overview", evidence),
    attention,
    tiles,
    charts,
    noCharts,
    places.map(({ element }) => element),
    latestHandoffs,
  ];
}

function concerns({ exposed, waiting }, samples) {
  const errors = new Map();
  for (const sample of samples)
    for (const [place, n] of Object.entries(sample.errors))
      errors.set(place, (errors.get(place) ?? 0) + n);
  const names = (list) => list.join(", ");
  return [
    ...exposed.slice(0, EXPOSED_SHOWN).map((each) => ({
      label: ["exposed", "rotate"],
      text: `${names(each.rules)} from ${names(each.from)} reached ${names(each.exposed_to)}`,
      href: credentialLink(each.fingerprint),
      when: each.time,
    })),
    exposed.length > EXPOSED_SHOWN && {
      label: ["exposed", "rotate"],
      text: "More credentials were exposed",
      href: link("findings", { exposed: true }),
    },
    waiting > 0 && {
      label: ["review", "decide"],
      text: `${plural(waiting, "handoff")} waiting for you`,
      href: link("waiting"),
    },
    ...[...errors].map(([place, n]) => ({
      label: ["review", "check"],
      text: `${plural(n, "error")} at the ${place} in the last five minutes`,
      href: link("traffic"),
    })),
  ].filter(Boolean);
}

function attentionCard(all) {
  const item = ({ label, text, href, when }) =>
    h("li", h("a.row", { href }, badge(...label), h("span", text), when && time(when)));
  const calm = h("p.padded.faint", "Nothing: no credential is exposed, and nothing waits or fails.");
  return card("Needs attention", all.length ? h("ul.concerns", all.map(item)) : calm);
}

const TILES = {
  offered: "Offered",
  accepted: "In progress",
  escalated: "Escalated",
  completed: "Completed",
  refused: "Refused",
  failed: "Failed",
  cancelled: "Cancelled",
  timed_out: "Timed out",
};

const tile = ([state, label], states) =>
  h("a.tile", { href: link("handoffs", { state }) }, h("span", label), h("b", compact(states[state])));
