// What an operator can do to a handoff. Each is confirmed by name, since a live list may move
// under the pointer.

import { handoffPath, post } from "./api.js";
import { fill, h } from "./dom.js";
import { arrow, field, marked, openDialog, toast } from "./widgets.js";

const ACTIONS = {
  release: ["Release", "Released", "The receiver gets the redacted text, and goes on."],
  retry: ["Retry", "Retried", "It is offered to the same agent or queue again."],
  reroute: ["Reroute", "Rerouted", "It is offered to another agent, route or queue."],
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
  const to = action === "reroute" && h("input", { required: true, spellcheck: "false" });
  const problem = h("p.problem", { role: "alert" });
  const submit = h(`button.${STYLES[action] ?? "primary"}`, verb);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      const answer = await post(
        `${handoffPath(handoff.id)}/${action}`,
        to ? { to: to.value.trim() } : {},
      );
      dialog.close();
      toast(`${done} ${handoff.id}`);
      onDone(answer?.id ?? handoff.id);
    } catch (error) {
      fill(problem, error.message);
      submit.disabled = false;
    }
  }

  const dialog = openDialog(
    `${verb}?`,
    h(
      "form",
      { onsubmit },
      h(
        "blockquote",
        h("p.clamp", marked(handoff.envelope.summary)),
        h("p.faint", arrow(handoff.from, handoff.envelope.to), " · ", h("span.mono", handoff.id)),
      ),
      h("p", effect),
      to && field("Send it to", to),
      problem,
      h(
        "div.actions",
        h("button", { type: "button", onclick: () => dialog.close() }, "Back"),
        submit,
      ),
    ),
  );
}
