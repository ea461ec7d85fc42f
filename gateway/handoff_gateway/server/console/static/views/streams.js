// A handoff's request and reply, or a conversation's turns as a chat: live from its events, and
// once sealed from the blackboard.

import { boardPath, events, get, handoffPath } from "../api.js";
import { fill, h } from "../dom.js";
import { count, plural } from "../format.js";
import { endsOf, turnId, turnsOf } from "../handoff-info.js";
import { sleep } from "../poll.js";
import { link } from "../route.js";
import { Transcript } from "../transcript.js";
import { arrow, badge, code } from "../widgets.js";

const RECONNECT_MS = 2000;

const entryLink = ({ pointer: key, version }, label) =>
  h("a", { href: link("entry", { key, version }), title: key }, label);

/** One turn: a card, or in a chat a bubble. */
class Pane {
  transcript = new Transcript();
  hasText = false;
  #header = h("header");
  #body = h("div", this.transcript.element);
  #evidence = h("p.evidence");
  #entry = null;
  #revision = null;
  #dataGotOut = false;

  element = h("section.card", this.#header, this.#body, this.#evidence);

  /** Returns whether hindsight has changed the text since the page read it. */
  noteRevision(turn, findings) {
    const marks = findings.flatMap((each) => each.marks).filter((it) => it.turn === turn.turn);
    // A sealed turn, or its rest, can be revised again whenever the handoff has a new finding.
    const found = turn.sealed ? findings.reduce((sum, each) => sum + each.count, 0) : 0;
    const revision = turn.revised || marks.length || found ? `${found} ${marks.length}` : null;
    this.#dataGotOut = findings.some(({ place, exposed }) => exposed && place === "data");
    if (revision === this.#revision) return false;
    [this.#revision, this.#entry] = [revision, null];
    this.transcript.exposed = marks;
    return true;
  }

  async update(info, turn) {
    const isChat = Boolean(info.turns);
    const isData = turnId(turn) === "request-1" && (info.envelope.mode ?? "stream") !== "stream";
    const [from, to] = endsOf(info, turn);
    const title = isChat ? from : turn.reply ? "Reply" : "Request";
    this.element.ariaLabel = isChat ? `${from}, turn ${turn.turn}` : title;
    this.element.classList.toggle("reply", turn.reply);
    const isSilent = !(this.hasText || isData || turn.cut_by.length || turn.interrupted);
    this.element.hidden = isChat && isSilent;
    const about = isChat ? `turn ${turn.turn}` : arrow(from, to);
    fill(
      this.#header,
      h("div.inline", h("h2", title), h("span.faint", about)),
      h(
        "span.inline",
        isData && this.#dataGotOut && badge("exposed", "a value here reached the receiver"),
        turn.interrupted && badge("interrupted"),
        statusOf(turn, info, isChat),
      ),
    );
    // Each read is audited, so a chat reads only the entries that have more to show.
    if (turn.sealed && !this.#entry && (!isChat || isData || turn.cut_by.length))
      await this.#readEntry(turn, isData);
  }

  restart() {
    this.transcript.clear();
    this.#showRest();
  }

  async #readEntry(turn, isData) {
    // By version, since the writer may have put other text under the same key since.
    const [path, version] = [boardPath(turn.pointer), turn.version];
    const field = ["findings", "ruleset", "scanned_chars"];
    if (turn.cut_by.length) field.push("rest", "channels");
    try {
      if (isData) this.#showData(turn, await get(path, { version }));
      else this.#showSeal(turn, await get(path, { version, field }));
    } catch (error) {
      if (error.code !== "not_found") throw error;
      this.#entry = {};
      fill(this.#evidence, "The sealed entry has been deleted.");
    }
  }

  #showData(turn, { value }) {
    this.#entry = {};
    fill(this.#body, h("div.padded", code(value)));
    fill(this.#evidence, "Scanned whole, and stored as a ", entryLink(turn, "blackboard entry"));
  }

  #showSeal(turn, { value }) {
    this.#entry = value;
    this.#showRest();
    fill(
      this.#evidence,
      `${count(value.scanned_chars)} characters scanned with rule set ${value.ruleset} · `,
      `${plural(value.findings.length, "finding")} · `,
      entryLink(turn, "sealed entry"),
    );
  }

  #showRest() {
    const { rest = "", channels = {} } = this.#entry ?? {};
    const named = Object.entries(channels).map(([name, channel]) => [name, channel.rest]);
    this.transcript.showRest([["", rest], ...named]);
  }
}

function statusOf({ sealed, in_review: inReview }, { ended_at: endedAt }, isChat) {
  if (inReview && sealed)
    return endedAt ? badge("plain", "withheld") : badge("review", "held for review");
  if (sealed) return !isChat && badge("plain", "sealed");
  return endedAt ? badge("plain", "unfinished") : badge("accepted", "streaming");
}

export class Streams {
  #panes = new Map();
  #reading = null;

  element = h("div.stack");

  /** `onNews` is called when an event says that the handoff's record has changed. */
  constructor(id, signal, onNews) {
    Object.assign(this, { id, signal, onNews });
  }

  async update(info, findings) {
    const turns = turnsOf(info).map((turn) => [turn, this.#pane(turn)]);
    const revised = turns.filter(([turn, pane]) =>
      pane.noteRevision(turn, findingsIn(turn, findings)),
    );
    for (const [, pane] of revised) pane.restart();
    if (!this.#reading || revised.length) this.#follow();
    this.element.classList.toggle("chat", Boolean(info.turns));
    turns.forEach(([, { element }], index) => {
      const there = this.element.children[index] ?? null;
      if (there !== element) this.element.insertBefore(element, there);
    });
    await Promise.all(turns.map(([turn, pane]) => pane.update(info, turn)));
  }

  #pane(turn) {
    if (!this.#panes.has(turnId(turn))) this.#panes.set(turnId(turn), new Pane());
    return this.#panes.get(turnId(turn));
  }

  /** Read every turn from its start, and again after a lost connection. */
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
      if (isFirst) for (const pane of this.#panes.values()) pane.restart();
      isFirst = false;
      const pane = this.#pane(event);
      if (event.type !== "chunk" || !pane.hasText) this.onNews();
      if (event.type === "chunk") {
        pane.hasText = true;
        pane.transcript.append(event.text, event.channel);
      } else if (event.type === "cutover") {
        pane.transcript.cutOver(
          event.rules,
          "Live text stopped here. The reader got a ",
          entryLink(event, "pointer"),
          " to the rest.",
        );
      } else if (event.type === "outcome") return true;
    }
    return false;
  }
}

const findingsIn = ({ reply }, findings) =>
  findings.filter(({ place }) => (reply ? ["reply"] : ["request", "data"]).includes(place));
