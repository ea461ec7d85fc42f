// A handoff's request and reply: live from its events, and once sealed from the blackboard.

import { boardPath, events, get, handoffPath } from "../api.js";
import { fill, h } from "../dom.js";
import { count, plural } from "../format.js";
import { sleep } from "../poll.js";
import { link } from "../route.js";
import { Transcript } from "../transcript.js";
import { badge, card, code } from "../widgets.js";

const RECONNECT_MS = 2000;

const entryLink = ({ pointer: key, version }, label) =>
  h("a", { href: link("entry", { key, version }), title: key }, label);

class Pane {
  transcript = new Transcript();
  #status = h("span");
  #body = h("div", this.transcript.element);
  #evidence = h("p.evidence");
  #entry = null;

  constructor(title) {
    this.element = card(title, [this.#body, this.#evidence], this.#status);
    this.element.hidden = true;
  }

  /** Returns whether the seal has just turned out to hide more than the live text did. */
  async update(stream, { isData, hasEnded }) {
    this.element.hidden = !stream;
    if (!stream) return false;
    fill(this.#status, statusOf(stream, hasEnded));
    if (!stream.sealed || this.#entry) return false;
    // By version, since the writer may have put other text under the same key since.
    const [path, version] = [boardPath(stream.pointer), stream.version];
    try {
      if (isData) return this.#showData(stream, await get(path, { version }));
      const field = ["findings", "revised", "ruleset", "scanned_chars"];
      if (stream.cut_by.length) field.push("rest", "channels");
      return this.#showSeal(stream, await get(path, { version, field }));
    } catch (error) {
      if (error.code !== "not_found") throw error;
      this.#entry = {};
      fill(this.#evidence, "The sealed entry has been deleted.");
      return false;
    }
  }

  restart() {
    this.transcript.clear();
    this.#showRest();
  }

  #showData(stream, { value }) {
    this.#entry = {};
    fill(this.#body, h("div.padded", code(value)));
    fill(this.#evidence, "Scanned whole, and stored as a ", entryLink(stream, "blackboard entry"));
    return false;
  }

  #showSeal(stream, { value }) {
    this.#entry = value;
    this.#showRest();
    fill(
      this.#evidence,
      `${count(value.scanned_chars)} characters scanned with rule set ${value.ruleset} · `,
      `${plural(value.findings.length, "finding")} · `,
      value.revised && "the second look hid text that had gone out · ",
      entryLink(stream, "sealed entry"),
    );
    return value.revised;
  }

  #showRest() {
    const { rest = "", channels = {} } = this.#entry ?? {};
    const named = Object.entries(channels).map(([name, channel]) => [name, channel.rest]);
    this.transcript.showRest([["", rest], ...named]);
  }
}

function statusOf({ sealed, in_review: inReview }, hasEnded) {
  if (inReview && sealed)
    return hasEnded ? badge("plain", "withheld") : badge("review", "held for review");
  if (sealed) return badge("plain", "sealed");
  return hasEnded ? badge("plain", "unfinished") : badge("accepted", "streaming");
}

export class Streams {
  #request = new Pane("Request");
  #reply = new Pane("Reply");
  #reading = null;

  element = h("div.slot", this.#request.element, this.#reply.element);

  /** `onNews` is called when an event says that the handoff's record has changed. */
  constructor(id, signal, onNews) {
    Object.assign(this, { id, signal, onNews });
  }

  async update({ request, reply, envelope, ended_at: endedAt }) {
    if (!this.#reading) this.#follow();
    const hasEnded = endedAt !== null;
    const revised = await Promise.all([
      this.#request.update(request, { hasEnded, isData: (envelope.mode ?? "stream") !== "stream" }),
      this.#reply.update(reply, { hasEnded }),
    ]);
    if (revised.includes(true)) this.#follow();
  }

  /** Read both streams from their start, and again after a lost connection. */
  async #follow() {
    this.#reading?.abort();
    this.#reading = new AbortController();
    const signal = AbortSignal.any([this.signal, this.#reading.signal]);
    while (!signal.aborted) {
      try {
        if (await this.#read(signal)) return;
      } catch {
        // The view's own polling tells the operator what is wrong.
      }
      await sleep(RECONNECT_MS);
    }
  }

  /** Returns whether it got to the outcome. */
  async #read(signal) {
    let isFirst = true;
    for await (const event of events(`${handoffPath(this.id)}/events`, signal)) {
      if (signal.aborted) break;
      if (isFirst) for (const pane of [this.#request, this.#reply]) pane.restart();
      isFirst = false;
      const { transcript, element } = event.reply ? this.#reply : this.#request;
      if (event.type === "chunk") transcript.append(event.text, event.channel);
      if (event.type === "cutover") {
        transcript.cutOver(
          event.rules,
          "Live text stopped here. The reader got a ",
          entryLink(event, "pointer"),
          " to the rest.",
        );
      }
      if (event.type !== "chunk" || (element.hidden && event.seq === 1)) this.onNews();
      if (event.type === "outcome") return true;
    }
    return false;
  }
}
