// One stream's text as its reader gets it: channel by channel, with the cutover marked.

import { fill, h } from "./dom.js";
import { MAX_SHOWN_CHARS, marked } from "./widgets.js";

const FLUSH_MS = 40;

export class Transcript {
  #live = h("div");
  #cut = h("div");
  #rest = h("div.rest");
  #channels = new Map();
  #pending = new Map();
  #rests = [];
  #room = MAX_SHOWN_CHARS;
  #timer = null;

  /** The markers that stand for a value which the reader had, as the gateway names them. */
  exposed = [];

  element = h("div.transcript", { tabindex: 0 }, this.#live, this.#cut, this.#rest);

  append(text, channel = "") {
    if (this.#room <= 0) return;
    this.#pending.set(channel, (this.#pending.get(channel) ?? "") + text.slice(0, this.#room));
    this.#room -= text.length;
    this.#timer ??= setTimeout(() => this.#flush(), FLUSH_MS);
  }

  cutOver(rules, ...explanation) {
    this.#flush();
    const title = h("strong", `Cutover: ${rules.join(", ")}`);
    this.#following(() => fill(this.#cut, h("div.cutover", title, h("span", explanation))));
  }

  /** The text from the cut on, as pairs of a channel and its text. */
  showRest(rests) {
    this.#rests = rests;
    const exposedIn = (channel) => {
      const before = (this.#channels.get(channel)?.text ?? "").split("[REDACTED:").length - 1;
      return this.#exposedIn(channel).map((index) => index - before);
    };
    const blocks = rests
      .filter(([, text]) => text)
      .map(([channel, text]) => [
        channelName(channel),
        h("pre", marked(text.slice(0, MAX_SHOWN_CHARS), exposedIn(channel))),
        text.length > MAX_SHOWN_CHARS && tooLong(),
      ]);
    fill(this.#rest, blocks);
  }

  clear() {
    for (const part of [this.#live, this.#cut, this.#rest]) fill(part);
    this.#channels.clear();
    this.#rests = [];
    this.#pending.clear();
    this.#room = MAX_SHOWN_CHARS;
  }

  #flush() {
    clearTimeout(this.#timer);
    this.#timer = null;
    if (!this.#pending.size) return;
    this.#following(() => {
      for (const [channel, text] of this.#pending) {
        const block = this.#block(channel);
        const indexes = this.#exposedIn(channel);
        block.text += text;
        // Markers are counted from the channel's start, so an exposed one has it all drawn again.
        if (indexes.length) fill(block.element, marked(block.text, indexes));
        else block.element.append(...fill(h("div"), marked(text)).childNodes);
      }
      if (this.#room <= 0) this.#live.append(tooLong());
    });
    this.#pending.clear();
    if (this.exposed.length) this.showRest(this.#rests);
  }

  /** Each revision counts from the text as it left it, so its markers move the earlier ones on. */
  #exposedIn(channel) {
    const marks = this.exposed.filter((mark) => mark.channel === channel);
    const distinct = new Map(marks.map((mark) => [`${mark.among} ${mark.index}`, mark]));
    return [...distinct.values()]
      .sort((a, b) => a.among - b.among || a.index - b.index)
      .reduce((all, { index }) => [...all.map((n) => n + (n >= index)), index], []);
  }

  #block(channel) {
    if (!this.#channels.has(channel)) {
      const element = h("pre");
      this.#channels.set(channel, { element, text: "" });
      this.#live.append(h("div", channelName(channel), element));
    }
    return this.#channels.get(channel);
  }

  /** Keep the end in view, unless the reader has scrolled away from it. */
  #following(change) {
    const box = this.element;
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    change();
    if (atEnd) box.scrollTop = box.scrollHeight;
  }
}

const channelName = (channel) => channel && h("div.channel", channel);
const tooLong = () =>
  h("p.note", "The rest is too long to show here. The sealed entry has it all.");
