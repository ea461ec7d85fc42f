import { get } from "../api.js";
import { barChart, linear, logarithmic, timeChart } from "../charts.js";
import { fill, h, redraw } from "../dom.js";
import { compact, duration, plural } from "../format.js";
import { poll } from "../poll.js";
import { link } from "../route.js";
import { card, empty, heading } from "../widgets.js";
import { handoffTable, noHandoffsYet } from "./handoffs.js";

const RECENT = 8;
const RULES_SHOWN = 6;

export function overview({ signal, pulse, report }) {
  const [evidence, tiles, findings] = [h("span", "Loading…"), h("div.tiles"), h("div")];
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
  const metricsOff = h(
    "div.card",
    { hidden: true },
    empty(
      "Metrics are off",
      "For charts, set ",
      h("code", "telemetry.metrics = true"),
      " in the config.",
    ),
  );

  pulse.watch(signal, (latest) => {
    const { metrics, rules, profile, ruleset } = latest;
    const scanned = metrics ? ` · ${compact(metrics.scanned)} characters scanned` : "";
    fill(evidence, `${plural(rules, "rule")} in set ${ruleset} · ${profile} profile${scanned}`);
    redraw(tiles, tileData(latest), (all) => all.map(tile));
    [charts.hidden, metricsOff.hidden] = [!metrics, Boolean(metrics)];
    if (!metrics) return;
    tokens.show(pulse.samples);
    latency.show(pulse.samples);
    redraw(findings, metrics.findings, (counts) =>
      Object.keys(counts).length
        ? barChart(counts, RULES_SHOWN)
        : empty("Nothing found so far", h("a", { href: link("playground") }, "Try the scanner")),
    );
  });

  const recent = handoffTable();
  const showRecent = async () => {
    recent.show((await get("v1/handoffs", { limit: RECENT })).handoffs, noHandoffsYet());
  };
  poll(signal, showRecent, report);

  return [
    heading("Overview", evidence),
    tiles,
    charts,
    metricsOff,
    card("Latest handoffs", recent.element, h("a", { href: link("handoffs") }, "See all")),
  ];
}

function tileData({ states, waiting }) {
  const inState = (state) => ({ value: states[state], href: link("handoffs", { state }) });
  return [
    { label: "Waiting for you", value: waiting, href: link("waiting"), urgent: waiting > 0 },
    { label: "Offered", ...inState("offered") },
    { label: "In progress", ...inState("accepted") },
    { label: "Completed", ...inState("completed") },
    { label: "Refused", ...inState("refused") },
    { label: "Failed", ...inState("failed") },
    { label: "Timed out", ...inState("timed_out") },
  ];
}

const tile = ({ label, value, href, urgent }) =>
  h(urgent ? "a.tile.urgent" : "a.tile", { href }, h("span", label), h("b", compact(value)));
