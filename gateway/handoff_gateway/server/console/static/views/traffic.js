// Upstreams and rooms, with what has gone through each since the gateway started.

import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { link } from "../route.js";
import * as ui from "../widgets.js";

export function traffic({ signal, pulse }) {
  const [upstreams, rooms] = [trafficCard("upstream"), trafficCard("room")];
  pulse.watch(signal, (latest) => {
    for (const card of [upstreams, rooms]) card.show(latest, latest.metrics ? null : metricsOff());
    rooms.element.hidden = latest.is_relay;
  });
  return [ui.heading("Traffic", "Since the gateway started"), upstreams.element, rooms.element];
}

const KINDS = {
  upstream: ["Upstreams", "Calls", "Latency is the time until an answer begins"],
  room: ["Rooms", "Messages", "Latency is the time to scan a message and pass it on"],
};

export function trafficCard(kind) {
  const [title, unit, meaning] = KINDS[kind];
  const labelled = (label, value) => [value, h("span.faint.compact", ` ${label}`)];
  const errors = ({ errors: n }) => labelled("errors", n ? h("b.problem", count(n)) : "0");
  const latency = (label, seconds) => labelled(label, seconds === null ? "–" : duration(seconds));
  const name = (row) => [h("b", row.name), " ", h("span.faint", row.address)];
  const found = ({ party }) => party && h("a", { href: link("findings", { agent: party }) }, "Findings");
  const table = ui.table(
    [
      ["Name", name, "main"],
      [unit, (row) => labelled(unit.toLowerCase(), count(row.calls)), "number"],
      ["Errors", errors, "number"],
      ["p50", (row) => latency("p50", row.latency_p50), "number"],
      ["p99", (row) => latency("p99", row.latency_p99), "number"],
      ["", found, "number"],
    ],
    (row) => row.name,
  );
  const none = ui.empty(`No ${kind}s`, "Add ", h("code", `[${kind}s.NAME]`), " to the config.");

  /** Returns whether there are any. */
  function show({ metrics }, whenEmpty) {
    const rows = metrics?.traffic.filter((row) => row.kind === kind) ?? [];
    table.show(rows, whenEmpty ?? none);
    return rows.length > 0;
  }
  return { element: ui.card(title, table.element, h("span.faint", meaning)), show };
}

export const metricsOff = () =>
  ui.empty("Metrics are off", "Set ", h("code", "telemetry.metrics = true"), " in the config.");
