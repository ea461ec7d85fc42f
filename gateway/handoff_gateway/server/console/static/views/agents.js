import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { poll } from "../poll.js";
import { link } from "../route.js";
import * as ui from "../widgets.js";

const MAX_ROWS = 200;
const INTERVAL_MS = 5000; // The answer lists every agent, and there may be thousands.

export function agents({ query, signal, pulse, report }) {
  const name = (row) => h("a.row", { href: link("handoffs", { agent: row.name }) }, row.name);
  const capabilities = (row) => row.capabilities.map((each) => h("span.tag", each));
  const people = ui.table(
    [
      ["Status", (row) => ui.badge(row.online ? "online" : "offline"), "state"],
      ["Name", name, "medium.lead"],
      ["Description", (row) => ui.marked(row.description.slice(0, 300)), "faint.grow"],
      ["Capabilities", capabilities, "large"],
      ["Load", (row) => count(row.load), "number.wide"],
    ],
    (row) => row.name,
  );
  const tally = h("span.faint");
  const wanted = query.name?.toLowerCase() ?? "";

  async function show() {
    const all = (await get("v1/agents")).agents;
    const matching = all
      .filter((each) => [each.name, ...each.capabilities].join(" ").toLowerCase().includes(wanted))
      .sort((a, b) => b.online - a.online);
    const nobody = wanted
      ? ui.empty("No agent matches", h("a", { href: link("agents") }, "Clear the filter"))
      : ui.empty(
          "No agents yet",
          "Give one a token with ",
          h("code", "handoff-gateway agents add NAME"),
        );
    people.show(matching.slice(0, MAX_ROWS), nobody);
    const online = `${count(all.filter((each) => each.online).length)} of ${count(all.length)} online`;
    fill(tally, online, matching.length > MAX_ROWS && ` · the first ${MAX_ROWS} are shown`);
  }
  poll(signal, show, report, INTERVAL_MS);

  const counted = (label, number) => [count(number), h("span.faint.compact", ` ${label}`)];
  const queues = ui.table(
    [
      ["Queue", name, "main.lead"],
      ["Ready", (row) => counted("ready", row.ready), "number"],
      ["In progress", (row) => counted("in progress", row.in_progress), "number"],
      ["Capacity", (row) => count(row.capacity), "number.faint.wide"],
      ["Filled", (row) => ui.bar((row.ready + row.in_progress) / row.capacity), "medium.wide"],
    ],
    (row) => row.name,
  );
  pulse.watch(signal, (latest) => {
    const advice = [
      "A handoff with ",
      h("code", 'mode="pull"'),
      " waits in the queue that it names.",
    ];
    queues.show(latest.queues, ui.empty("No queue has tasks", advice));
  });

  return [
    ui.heading("Agents and queues"),
    ui.filters("agents", [ui.field("Agent", ui.search("name", query.name, "Name or capability"))]),
    ui.card("Agents", people.element, tally),
    ui.card("Queues", queues.element),
  ];
}
