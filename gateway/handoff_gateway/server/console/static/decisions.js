// What an operator can do to a handoff. Each is confirmed by name, since a live list may move
// under the pointer, and is sent with the `waiting_id` that was on the page.

import { get, handoffPath, post } from "./api.js";
import { fill, h } from "./dom.js";
import { endsOf, heldTurn, turnName } from "./handoff-info.js";
import { handoffLink } from "./route.js";
import { arrow, confirmDialog, field, marked, toast } from "./widgets.js";

const ACTIONS = {
  release: ["Release", "Released", "The receiver gets the redacted text, and goes on."],
  retry: ["Retry", "Retried", "It is offered to the same agent or queue again."],
  reroute: ["Reroute", "Rerouted", "It is offered to another."],
  deny: ["Deny", "Denied", "The handoff ends, and what was held back is not delivered."],
  cancel: ["Cancel handoff", "Cancelled", "The handoff ends, with all of its sub-tasks."],
};
const STYLES = { release: "primary", retry: "primary", deny: "danger", cancel: "danger" };

function actionsFor({ waiting_for: waitingFor, ended_at: endedAt }) {
  if (waitingFor === "review") return ["release", "deny"];
  if (waitingFor) return ["retry", "reroute", "deny"];
  return endedAt ? [] : ["cancel"];
}

/** `onDone` gets the id of the handoff that goes on, which after a retry may be a new one. */
export function decisionButtons(handoff, onDone) {
  const button = (action) => {
    const onclick = () => confirm(handoff, action, onDone);
    return h(`button.${STYLES[action] ?? "plain"}`, { onclick }, ACTIONS[action][0]);
  };
  return h("div.actions", actionsFor(handoff).map(button));
}

function confirm(handoff, action, onDone) {
  const [verb, done, effect] = ACTIONS[action];
  const destination = action === "reroute" ? destinationField(handoff) : null;
  const held = heldTurn(handoff);

  async function act() {
    const body = { waiting_id: handoff.waiting_id, to: await destination?.confirmed() };
    const { id = handoff.id } = await post(`${handoffPath(handoff.id)}/${action}`, body);
    toast(`${done} ${handoff.id}`, id !== handoff.id && [" as ", idLink(id)]);
    onDone(id);
  }

  async function explain(error) {
    if (error.code !== "version_conflict") return error.message;
    onDone(handoff.id);
    const { retried_as: id } = await get(handoffPath(handoff.id)).catch(() => ({}));
    return id ? ["It has been retried already, as ", idLink(id)] : error.message;
  }

  const about = h(
    "blockquote",
    h("p.clamp", marked(handoff.envelope.summary)),
    h("p.faint", arrow(...endsOf(handoff, held)), " · ", h("span.mono", handoff.id)),
  );
  confirmDialog(
    held ? `${verb} ${turnName(handoff, held)}?` : `${verb}?`,
    [about, h("p", effect), destination?.element],
    { verb, style: STYLES[action], act, explain },
  );
}

const idLink = (id) => h("a.mono", { href: handoffLink(id) }, id);

/** Suggests the names that the gateway knows, and asks once before it takes another. */
function destinationField({ envelope }) {
  const input = h("input", { required: true, spellcheck: "false", list: "destinations" });
  const suggestions = h("datalist", { id: "destinations" });
  const isPulled = envelope.mode === "pull";
  let queried = null;

  const known = Promise.all([get("v1/agents"), get("console/api/overview")])
    .then(([{ agents }, { routes, queues }]) => [
      ...agents.map(({ name }) => [name, "agent"]),
      ...routes.map((name) => [name, "route"]),
      ...(isPulled ? queues : []).map(({ name }) => [name, "queue"]),
    ])
    .catch(() => []);
  const option = ([value, kind]) => h("option", { value }, kind);
  known.then((all) => fill(suggestions, all.map(option)));

  async function confirmed() {
    const to = input.value.trim();
    if (to === queried || (await known).some(([name]) => name === to)) return to;
    queried = to;
    const fate = isPulled ? "It would wait in a queue of that name. " : "";
    throw new Error(`Nothing known is named ${to}. ${fate}Reroute again if you mean it.`);
  }
  return { element: [field("Send it to", input), suggestions], confirmed };
}
