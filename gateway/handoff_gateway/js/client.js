// The handoff-gateway client for browsers and Node. client.d.ts documents what it exports.
//
// It follows the Python SDK part for part, from the bottom up:
//
//   Connection    one socket, which matches answers to requests
//   Transport     the present connection, made again when it drops
//   ReplayBuffer  what a writer may have to send again
//   ReadBuffer    a reader's place in a stream, and `Unread`, what the program has yet to read
//   Participant   the caller or the callee of one handoff, kept going across connections
//   Handoff, Task, Watch, Room, Board and Agent, which the program uses

const OPEN_MS = 10_000;
const ANSWER_MS = 600_000; // Sealing the largest stream on a busy gateway is well within this.
const BACKOFF_RESET_MS = 5000; // Failures that are this far apart do not add to the backoff.
const LISTEN_AFTER_MS = 50; // `listen` costs a commit, so a quick answer goes without it.
const GIVE_BACK_MS = 500; // Long enough for a program that polls for tasks to come by again.

// The bounds are in characters, and each item in a buffer counts ITEM_COST more.
const ITEM_COST = 200;
const MAX_UNREAD = 1 << 20; // Past this, a reader pauses, and later catches up from the log.
const MAX_ROOM_UNREAD = 16 << 20; // A room has no log, so past this it fails.
const MAX_UNSENT = 64 << 20; // Only a program that does not await `send` can reach this.
const MAX_SOCKET_BYTES = 1 << 20; // Past this, a writer waits for the socket.
const MAX_CHUNK = 64 << 10;
const MAX_FAILURE_MESSAGE = 2000;
const FRAME_RESERVE = 512;
const BYTES_PER_CHAR = 6; // At worst, as a JSON escape.
const SENDS_PER_PAUSE = 256; // A source that never waits would keep incoming frames out.
const CLOSE_REVOKED = 4501;

// Errors

export class GatewayError extends Error {
  name = "GatewayError";

  constructor(code, message, retryable = false) {
    super(message);
    this.code = code;
    this.retryable = retryable;
  }
}

export class Unreachable extends GatewayError {
  name = "Unreachable";

  constructor(message) {
    super("unreachable", message, true);
  }
}

export class HandoffError extends Error {
  name = "HandoffError";

  constructor(code, message) {
    super(message || code);
    this.code = code;
  }
}

export class Refused extends HandoffError {
  name = "Refused";

  constructor({ kind, evidence = "", recovery = "", disposition = "fatal" }) {
    const advice = recovery ? `; ${asText(recovery)}` : "";
    super("refused", `refused (${kind}, ${disposition}): ${asText(evidence)}${advice}`);
    this.refusal = { kind, evidence, recovery, disposition };
  }
}

export class Failed extends HandoffError {
  name = "Failed";
}

export class Cancelled extends HandoffError {
  name = "Cancelled";
}

export class TimedOut extends HandoffError {
  name = "TimedOut";
}

function errorOfOutcome({ state, refusal, error }) {
  if (state === "completed") return null;
  if (refusal) return new Refused(refusal);
  const Kind = { cancelled: Cancelled, timed_out: TimedOut }[state] ?? Failed;
  return new Kind(error?.code ?? state, error?.message);
}

const errorOfFrame = ({ code, message, retryable }) => new GatewayError(code, message, retryable);
const wrongState = (message) => new GatewayError("wrong_state", message);
const dropped = () => new Unreachable("the connection dropped before the gateway answered");

/** After these errors the gateway ignores a participant; after others it can still send `fail`. */
const isLost = ({ code }) => code === "superseded" || code === "unknown_id";

// Waiting

const ignore = () => {};
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Full jitter, so that the clients of a restarted gateway do not all return at once. */
const backoff = (failures) => sleep(Math.random() * Math.min(2000, 50 * 2 ** failures));

/** Run `callback` when `signal` aborts, or now if it has. Returns a function that undoes this. */
function onAbort(signal, callback) {
  if (signal?.aborted) callback();
  else signal?.addEventListener("abort", callback, { once: true });
  return () => signal?.removeEventListener("abort", callback);
}

/** Settles as `promise` does, or rejects as soon as `signal` aborts. */
function abortable(promise, signal) {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const undo = onAbort(signal, () => reject(signal.reason));
    Promise.resolve(promise).then(resolve, reject).finally(undo);
  });
}

/** Wakes all who wait for some state to change. They look at that state again. */
class Condition {
  #changed = null;
  #wake = ignore;

  wait(signal) {
    this.#changed ??= new Promise((resolve) => (this.#wake = resolve));
    return abortable(this.#changed, signal);
  }

  notify() {
    this.#changed = null;
    this.#wake();
  }
}

/** Runs async functions one at a time, in the order given. */
class Lock {
  #last = Promise.resolve();

  run(work) {
    const result = this.#last.then(work);
    this.#last = result.then(ignore, ignore);
    return result;
  }
}

// Text and names

const utf8 = new TextEncoder();
const asText = (data) =>
  typeof data === "string" ? data : data == null ? "" : JSON.stringify(data);

const CRC_TABLE = Int32Array.from({ length: 256 }, (_, value) => {
  for (let bit = 0; bit < 8; bit++) value = (value >>> 1) ^ (value & 1 ? 0xedb88320 : 0);
  return value;
});

function crc32(text, previous) {
  let crc = ~previous;
  for (const byte of utf8.encode(text)) crc = CRC_TABLE[(crc ^ byte) & 0xff] ^ (crc >>> 8);
  return ~crc >>> 0;
}

function fromBase64(encoded) {
  const binary = atob(encoded);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** The pieces of `text` that each fit a frame of `frameBytes`. */
function* slices(text, frameBytes) {
  if (typeof text !== "string") throw new TypeError(`text must be a string, not ${typeof text}`);
  const fits = Math.floor((frameBytes - FRAME_RESERVE) / BYTES_PER_CHAR);
  const size = Math.max(1, Math.min(fits, MAX_CHUNK));
  for (let start = 0; start < text.length; start += size) yield text.slice(start, start + size);
}

/** The items of a source. When `signal` aborts, this throws at once and closes the source. */
async function* itemsOf(source, signal) {
  if (typeof source === "function") source = await abortable(source(signal), signal);
  if (typeof source === "string") source = [source];
  const reader = source?.getReader?.(); // Unlike its iterator, this can cancel a waiting read.
  const iterator = reader
    ? { next: () => reader.read(), return: () => reader.cancel() }
    : (source?.[Symbol.asyncIterator]?.() ?? source?.[Symbol.iterator]?.());
  if (!iterator) throw new TypeError("a source is a string, or an iterable or stream of strings");
  try {
    while (true) {
      signal.throwIfAborted();
      const { done, value } = await abortable(iterator.next(), signal);
      if (done) return;
      yield value;
    }
  } finally {
    Promise.resolve(iterator.return?.()).catch(ignore); // A stalled generator would never answer.
  }
}

async function* textOf(events) {
  for await (const event of events) if (event.type === "text" && !event.channel) yield event.text;
}

// These fields hold the program's own JSON, whose keys stay as they are.
const FREE_JSON = /^(value|result|done|todo|facts|params|evidence|recovery|\w+_schema)$/;

/** An answer of the gateway's, with the Python SDK's names in camelCase. */
function fromWire(value) {
  if (Array.isArray(value)) return value.map(fromWire);
  if (value === null || typeof value !== "object") return value;
  const fields = Object.entries(value).filter(([key]) => key !== "type" && key !== "ref");
  return Object.fromEntries(
    fields.map(([key, field]) => [
      key === "from" ? "sender" : key.replace(/_(.)/g, (_, letter) => letter.toUpperCase()),
      FREE_JSON.test(key) ? field : fromWire(field),
    ]),
  );
}

/** Options as a request's fields. A misspelt one, such as `secret`, must not pass unnoticed. */
function toWire(options, known) {
  const fields = {};
  for (const [key, value] of Object.entries(options)) {
    if (!known.split(" ").includes(key)) throw new TypeError(`no option \`${key}\`; use: ${known}`);
    if (value != null) fields[key.replace(/[A-Z]/g, (big) => `_${big.toLowerCase()}`)] = value;
  }
  return fields;
}

// Connections

/** Where the gateway is, and who this agent is there. */
class Endpoint {
  #token;

  constructor(url, token, name, WebSocket) {
    const parsed = /^(ws|http)s?:\/\/[^/]/i.test(url) ? new URL(url) : null;
    if (!parsed || parsed.username) {
      throw new TypeError("the gateway's URL must look like ws://host:port or http://host:port");
    }
    if (!WebSocket) {
      throw new TypeError(
        "there is no WebSocket here: run Node 20 with --experimental-websocket, use Node 22 or " +
          "later, or pass one, as in connect(url, { WebSocket }) with that of the `ws` package",
      );
    }
    this.#token = token?.trim();
    if (/[^\w!#$%&'*+.^`|~-]/.test(this.#token ?? "")) {
      throw new TypeError("the token has characters that a WebSocket subprotocol cannot carry");
    }
    this.base =
      parsed.origin.replace(/^ws/, "http") + parsed.pathname.replace(/(\/v1\/ws)?\/*$/, "");
    this.query = { ...Object.fromEntries(parsed.searchParams), ...(name && { agent: name }) };
    this.WebSocket = WebSocket;
  }

  /** Connect, and give `make(socket, firstFrame)`, which runs before any later frame arrives. */
  async open(path, query, protocol, make) {
    const url = `${this.base}${path}?${new URLSearchParams({ ...this.query, ...query })}`;
    // A page cannot set a WebSocket's headers, so the token goes as a subprotocol.
    const offers = this.#token ? [protocol, `bearer.${this.#token}`] : [protocol];
    const socket = new this.WebSocket(url.replace(/^http/, "ws"), offers);
    let timer;
    try {
      return await new Promise((resolve, reject) => {
        timer = setTimeout(reject, OPEN_MS);
        socket.onerror = socket.onclose = reject;
        socket.onmessage = ({ data }) => {
          try {
            resolve(make(socket, JSON.parse(data)));
          } catch (error) {
            reject(error);
          }
        };
      });
    } catch (error) {
      discard(socket);
      throw error instanceof GatewayError ? error : await this.#whyRefused(url);
    } finally {
      clearTimeout(timer);
    }
  }

  /** A WebSocket does not say why its handshake failed, but a plain request to its URL does. */
  async #whyRefused(url) {
    try {
      const headers = this.#token ? { Authorization: `Bearer ${this.#token}` } : {};
      const signal = AbortSignal.timeout(OPEN_MS);
      const answer = await (await fetch(url, { headers, signal, redirect: "error" })).json();
      // `bad_request` says only that this request was no handshake.
      if (answer.type === "error" && answer.code !== "bad_request") return errorOfFrame(answer);
    } catch {
      // It is down, it is no gateway, or it does not let this page read its answers.
    }
    const hint = globalThis.document ? ", or it refuses the token or this page's origin" : "";
    return new Unreachable(`cannot reach a gateway at ${new URL(url).host}${hint}`);
  }

  upstream(name) {
    const headers = {};
    if (this.#token) headers["Handoff-Token"] = this.#token;
    if (this.query.agent) headers["Handoff-Agent"] = this.query.agent;
    return { baseUrl: `${this.base}/v1/upstreams/${encodeURIComponent(name)}`, headers };
  }
}

function discard(socket) {
  socket.onmessage = socket.onclose = socket.onerror = ignore;
  socket.close();
}

/** Wait until `socket` has room for more, or `isOpen` says that it never will. */
async function drained(socket, isOpen) {
  while (socket.bufferedAmount > MAX_SOCKET_BYTES && isOpen()) await sleep(5);
}

/** Sends requests, matches answers to them by `ref`, and passes on other frames. */
class Connection {
  isOpen = true;
  #socket;
  #onClose;
  #heartbeat;
  #calls = new Map();
  #refs = 0;
  #sends = 0;
  #silentBeats = 0;

  constructor(socket, hello, onFrame, onClose) {
    this.hello = hello;
    this.#socket = socket;
    this.#onClose = onClose;
    this.#heartbeat = setInterval(() => this.#beat(), hello.limits.heartbeat_s * 1000);
    socket.onerror = socket.onclose = (event) => this.close(event);
    socket.onmessage = ({ data }) => {
      this.#silentBeats = 0;
      const frame = JSON.parse(data);
      if (frame.ref == null) onFrame(frame);
      else this.#calls.get(frame.ref)?.(frame);
    };
  }

  async send(frame) {
    this.#write(frame);
    if (++this.#sends % SENDS_PER_PAUSE === 0) await sleep(0);
    await drained(this.#socket, () => this.isOpen);
  }

  /** Send a request and wait for its answer. `onAnswer` runs before the frame after it. */
  call(request, onAnswer) {
    return new Promise((resolve, reject) => {
      const ref = ++this.#refs;
      this.#write({ ...request, ref });
      const timer = setTimeout(() => this.close(), ANSWER_MS);
      this.#calls.set(ref, (answer) => {
        clearTimeout(timer);
        this.#calls.delete(ref);
        if (!answer) return reject(dropped());
        if (answer.type === "error") return reject(errorOfFrame(answer));
        onAnswer?.(answer);
        resolve(answer);
      });
    });
  }

  /** Send, without waiting, something that a new connection would not need. */
  notify(request) {
    this.call(request).catch(ignore);
  }

  close({ code, reason } = {}) {
    if (!this.isOpen) return;
    this.isOpen = false;
    clearInterval(this.#heartbeat);
    discard(this.#socket);
    for (const settle of this.#calls.values()) settle(null);
    this.#onClose(code >= CLOSE_REVOKED ? new GatewayError("unauthorized", reason) : null);
  }

  #write(frame) {
    if (!this.isOpen) throw dropped();
    const payload = JSON.stringify(frame);
    const limit = this.hello.limits.frame_bytes;
    if (payload.length * 3 > limit && utf8.encode(payload).length > limit) {
      const message = `a frame holds up to ${limit} bytes; send large text as a stream`;
      throw new GatewayError("frame_too_large", message);
    }
    this.#socket.send(payload);
  }

  /** A page can neither see nor send pings, so a request that changes nothing tests the line. */
  #beat() {
    this.#silentBeats++;
    if (this.#silentBeats === 2) this.notify({ type: "unwatch" });
    if (this.#silentBeats === 3) this.close();
  }
}

/** Holds the present `Connection`, and replaces it when it drops. */
class Transport {
  current = null;
  error = null; // Why it has closed for good.
  listener = null; // Has `onFrame`, `onReconnect` and `onClose`.
  #changed = new Condition();
  #retryMs;
  // Numbered connections, so that a dead one's last frames cannot take a handoff back.
  #client = crypto.getRandomValues(new BigUint64Array(1))[0] >> 5n;
  #count = 0;

  constructor(endpoint, retryMs) {
    this.endpoint = endpoint;
    this.#retryMs = retryMs;
  }

  get limits() {
    return this.current.hello.limits;
  }

  async dial() {
    if (this.error) throw this.error;
    const query = { offers: "claimed", generation: `${this.#client}.${++this.#count}` };
    await this.endpoint.open("/v1/ws", query, "handoff.v1", (socket, hello) => {
      if (this.error) throw this.error;
      const onFrame = (frame) => this.listener?.onFrame(frame);
      this.current = new Connection(socket, hello, onFrame, (error) => this.#reconnect(error));
      this.#changed.notify();
      this.listener?.onReconnect();
    });
  }

  async connected() {
    while (!this.error && !this.current.isOpen) await this.#changed.wait();
    if (this.error) throw this.error;
    return this.current;
  }

  /** For a request that does no harm if it is applied twice. */
  call(request, onAnswer) {
    return this.retry(() => this.callOnce(request, onAnswer));
  }

  async callOnce(request, onAnswer) {
    return (await this.connected()).call(request, onAnswer);
  }

  notify(request) {
    this.current.notify(request);
  }

  async retry(attempt) {
    for (let failures = 0, giveUpAt; ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        giveUpAt ??= performance.now() + this.#retryMs;
        // Whether to wait for room at the gateway is the program's decision.
        const isFull = error.code === "queue_full" || error.code === "too_many_handoffs";
        if (!error.retryable || isFull || this.error || performance.now() >= giveUpAt) throw error;
      }
      await backoff(failures);
    }
  }

  close(error) {
    if (this.error) return;
    this.error = error;
    this.current.close();
    this.#changed.notify();
    this.listener?.onClose(error);
  }

  async #reconnect(fatal) {
    if (fatal || this.error) return this.close(fatal);
    await backoff(0);
    await this.retry(() => this.dial()).catch((error) => this.close(error));
  }
}

// Buffers, which outlive a connection

const costOf = (item) => ITEM_COST + (item.text?.length ?? 0);
const isBefore = (chunk, { turn = 1, next_seq }) =>
  (chunk.turn ?? 1) < turn || ((chunk.turn ?? 1) === turn && chunk.seq < next_seq);

/**
 * The frames of a stream being written. A gateway that has lost its scanner asks for the stream
 * again, since it never stores held text. So sent frames are kept until the end, up to a bound.
 */
class ReplayBuffer {
  turn = 1;
  isEnding = false;
  isSealed = false;
  endedChannels = new Set();
  #frames = []; // Forgotten up to #first, sent up to #next, and unsent from there on.
  #first = 0;
  #next = 0;
  #size = 0;
  #seq = 0;
  #lastForgotten = null;
  #address;
  #limit;

  constructor(address, limit) {
    this.#address = address;
    this.#limit = limit;
  }

  get hasUnsent() {
    return this.#next < this.#frames.length;
  }

  addText(text, channel) {
    const seq = ++this.#seq;
    this.#frames.push({ type: "chunk", ...this.#address, turn: this.turn, seq, text, channel });
  }

  endFrame(fields) {
    return { type: "end", ...this.#address, turn: this.turn, ...fields };
  }

  endChannel(channel) {
    this.endedChannels.add(channel);
    this.#frames.push(this.endFrame({ channel }));
  }

  endTurn(interrupted) {
    const end = this.endFrame({ more: true, interrupted });
    this.#frames.push(end);
    this.turn++;
    this.#seq = 0;
    this.endedChannels.clear();
    return end;
  }

  take() {
    const frame = this.#frames[this.#next++];
    this.#size += costOf(frame);
    while (this.#size > this.#limit) {
      const oldest = this.#frames[this.#first];
      this.#frames[this.#first++] = null;
      this.#size -= costOf(oldest);
      if (oldest.type === "chunk") this.#lastForgotten = oldest;
    }
    if (this.#first * 2 > this.#frames.length) {
      this.#frames = this.#frames.slice(this.#first);
      [this.#first, this.#next] = [0, this.#next - this.#first];
    }
    return frame;
  }

  /** Send again whatever follows the last chunk that the gateway has. */
  rewind(joined) {
    if (this.#lastForgotten && !isBefore(this.#lastForgotten, joined)) {
      const message = "the gateway needs text that no longer fits the buffer; see `replayBytes`";
      throw new GatewayError("replay_unavailable", message);
    }
    while (this.#next > this.#first) {
      const last = this.#frames[this.#next - 1];
      if (!joined.recall && last.type === "chunk" && isBefore(last, joined)) return;
      this.#size -= costOf(last);
      this.#next--;
    }
  }

  release() {
    this.isSealed = true;
    this.#frames = [];
    this.#first = this.#next = 0;
  }
}

const textEvent = (text, channel, live, { from = null }) => {
  return { type: "text", text, channel: channel || null, live, sender: from };
};
const channelEndEvent = (channel, { from = null }) => ({
  type: "channelEnd",
  channel,
  sender: from,
});
const endEvent = ({ pointer, more = false, interrupted = false, from = null }) => {
  return { type: "end", pointer, more, interrupted, sender: from };
};

/** The events that the program has not read. A `rest` stands for text that is on the blackboard. */
class Unread {
  arrived = new Condition();
  size = 0;
  #events = [];

  add(event) {
    this.#events.push(event);
    this.size += costOf(event);
    this.arrived.notify();
  }

  get rest() {
    return this.#events[0]?.type === "rest" ? this.#events[0] : null;
  }

  pop() {
    if (!this.#events.length || this.rest) return null;
    this.size -= costOf(this.#events[0]);
    return this.#events.shift();
  }

  /** Follow the pointer of the `rest` that is next, and put its text in that place. */
  async fetchRest(transport) {
    const rest = this.rest;
    const { end, endedChannels, isData } = rest;
    const field = isData ? undefined : ["rest", "channels"];
    const get = { type: "get", key: end.pointer, version: end.version, field };
    const { value } = await transport.call(get);
    if (this.rest !== rest) return;
    const events = [];
    // Reasoning and tool calls come before the answer that they lead to.
    for (const [name, channel] of Object.entries(isData ? {} : value.channels)) {
      if (channel.rest) events.push(textEvent(channel.rest, name, false, end));
      if (!endedChannels.has(name)) events.push(channelEndEvent(name, end));
    }
    const text = isData ? asText(value) : value.rest;
    if (text) events.push(textEvent(text, null, false, end));
    events.push(endEvent(end));
    this.#events.splice(0, 1, ...events);
    this.size += events.reduce((sum, event) => sum + costOf(event), -costOf(rest));
  }
}

/** A reader's place in a stream. It takes each frame once, and in order, into `unread`. */
class ReadBuffer {
  turn = 1;
  after = 0;
  checksum = 0;
  isFollowing = false; // Whether the gateway's next frames continue what is here.
  isPaused = false;
  isFinished = false; // Nothing more will come.
  hasEnded = false; // By the writer's own `end`.
  beginsWithData = false; // Whether turn 1 is a handoff's `data`, which has to be fetched.
  #wasCut = false;
  #endedChannels = new Set();

  constructor(unread) {
    this.unread = unread;
  }

  follow() {
    this.isFollowing = !this.isPaused;
  }

  /** False when this chunk is the first that does not fit. */
  addChunk(chunk) {
    const isNext = chunk.seq === this.after + 1 && (chunk.turn ?? 1) === this.turn;
    if (!isNext || this.isPaused || this.isFinished) return true;
    if (this.unread.size > MAX_UNREAD) {
      [this.isPaused, this.isFollowing] = [true, false];
      return false;
    }
    this.after = chunk.seq;
    this.checksum = crc32(chunk.text, this.checksum);
    if (chunk.text) this.unread.add(textEvent(chunk.text, chunk.channel, true, chunk));
    return true;
  }

  /** Take a `cutover` or an `end`. One that is out of place is repeated after the next resume. */
  addBoundary(frame) {
    if (!this.isFollowing || this.isFinished || (frame.turn ?? 1) !== this.turn) return;
    const { type, pointer, rules, channel, from = null } = frame;
    if (type === "cutover") {
      if (!this.#wasCut) this.unread.add({ type, pointer, rules, sender: from });
      this.#wasCut = true;
    } else if (!pointer) {
      if (!this.#endedChannels.has(channel)) this.unread.add(channelEndEvent(channel, frame));
      this.#endedChannels.add(channel);
    } else {
      this.#endTurn(frame);
    }
  }

  finish() {
    this.isFinished = true;
    this.unread.arrived.notify();
  }

  #endTurn(end) {
    const isData = this.beginsWithData && this.turn === 1;
    const rest = { type: "rest", end, isData, endedChannels: this.#endedChannels };
    this.unread.add(this.#wasCut || isData ? rest : endEvent(end));
    if (end.more) {
      [this.turn, this.after, this.checksum] = [this.turn + 1, 0, 0];
      [this.#wasCut, this.#endedChannels] = [false, new Set()];
    } else {
      this.hasEnded = true;
      this.finish();
    }
  }
}

// Handoffs

const keyOf = (id, isCaller) => `${isCaller ? "caller" : "callee"} ${id}`;

/**
 * The state behind one `Handoff` or one `Task`. Caller and callee are mirror images: each writes
 * one stream, reads the other, and joins with one frame, `open` or `accept`. On a new connection
 * it resumes its reading, joins again, and sends what the gateway says it lacks.
 */
class Participant {
  joined = null; // The first `opened` or `accepted`.
  outcome = null;
  error = null;
  mayHaveJoined = false; // Under an id that the program chose, in an earlier run.
  isFinishing = false; // The callee has given its answer.
  onInterrupt = null;
  #over = new AbortController();
  #join;
  #roster;
  #outbound;
  #inbound = new ReadBuffer(new Unread());
  #readError = null; // Why the rest of the text cannot be had, after the outcome.
  #connection = null; // The one that it has joined on.
  #lock = new Lock();
  #joins = 0;
  #isAttaching = false;
  #interruptedTurn = 0;
  #unsent = 0;
  #failures = 0;
  #lastFailure = -Infinity;

  /** `roster` is the agent's map of the participants that expect frames. */
  constructor(transport, roster, join, mode, replayBytes) {
    this.transport = transport;
    this.address = { id: join.id, attempt: join.attempt };
    this.isCaller = join.type === "open";
    this.hasTurns = Boolean(join.conversation);
    this.over = this.#over.signal;
    this.#join = join;
    this.#roster = roster.set(keyOf(join.id, this.isCaller), this);
    this.#outbound = new ReplayBuffer({ ...this.address, reply: !this.isCaller }, replayBytes);
    if (mode !== "stream" && this.hasTurns) {
      (this.isCaller ? this.#outbound : this.#inbound).turn = 2; // `data` was the first turn.
    } else if (mode !== "stream") {
      this.#outbound.isEnding = this.isCaller;
    }
  }

  // What the program does

  async join() {
    try {
      if (!this.joined) await this.#flush();
    } catch (error) {
      throw this.error ?? error;
    }
    if (!this.joined) throw this.error ?? wrongState("the task has been turned down");
  }

  /** Add declared secrets, and join again so that the gateway learns them. */
  async declare(secrets) {
    this.check();
    if (!this.#join) return;
    this.#join = { ...this.#join, secrets: [...(this.#join.secrets ?? []), ...secrets] };
    this.#connection = null;
    if (this.joined) await this.#flush();
  }

  async send(text, channel) {
    const pieces = [...slices(text, this.transport.limits.frame_bytes)];
    if (this.#unsent > MAX_UNSENT) {
      this.#abandon(new GatewayError("overloaded", "too much text is unsent; await each `send`"));
    }
    this.#checkWritable(channel);
    if (this.over.aborted) return;
    for (const piece of pieces) this.#outbound.addText(piece, channel);
    this.#unsent += ITEM_COST + text.length;
    await this.#flush().finally(() => (this.#unsent -= ITEM_COST + text.length));
  }

  async end(channel) {
    const outbound = this.#outbound;
    if (channel && !outbound.endedChannels.has(channel)) {
      this.#checkWritable(channel);
      outbound.endChannel(channel);
      await this.#flush();
    } else if (!channel && !outbound.isSealed) {
      outbound.isEnding = true;
      await this.#seal(outbound.endFrame());
      outbound.release();
    }
    this.check();
  }

  /** Write a source's items. False if an interrupt or the handoff's end stopped that early. */
  async pump(source, channel) {
    const stopper = new AbortController();
    const stop = (this.onInterrupt = () => stopper.abort());
    const undo = onAbort(this.over, stop);
    try {
      for await (const item of itemsOf(source, stopper.signal)) {
        if (item?.type === "text") await this.send(item.text, item.channel ?? channel);
        else if (item?.type === "channelEnd") await this.end(item.channel);
        else if (item?.type !== "cutover" && item?.type !== "end") await this.send(item, channel);
      }
      return true;
    } catch (error) {
      if (stopper.signal.aborted) return false;
      throw error;
    } finally {
      undo();
      this.onInterrupt = null;
    }
  }

  /** Speak one turn, and wait until it is sealed. False if it was interrupted. */
  async say(source) {
    const outbound = this.#outbound;
    this.#checkMaySpeak();
    let isWhole;
    try {
      isWhole = this.#interruptedTurn !== outbound.turn && (await this.pump(source));
    } catch (error) {
      if (!this.over.aborted && !outbound.isEnding) {
        outbound.endTurn(true);
        this.#recover();
      }
      throw error;
    }
    this.#checkMaySpeak();
    await this.#seal(outbound.endTurn(false));
    return isWhole;
  }

  /** Send `interrupt` or `listen`, about the turn that is being received. */
  async tell(type) {
    const request = { type, ...this.address, turn: this.#inbound.turn };
    await this.transport.retry(async () => {
      this.check();
      await (await this.#sync()).call(request);
    });
  }

  /** Send a request behind all that was written. */
  call(request) {
    return this.transport.retry(async () => {
      this.check();
      const connection = await this.#sync();
      try {
        await connection.call({ ...request, ...this.address });
      } catch (error) {
        if (error.retryable) this.#connection = null;
        else if (error.code === "wrong_state")
          await abortable(sleep(1000), this.over).catch(ignore);
        throw this.error ?? error; // The outcome, if it has come by now, says more.
      }
    });
  }

  /** Send a request that ends this participant, whatever has become of its stream. */
  async callUnjoined(request) {
    try {
      await this.transport.retry(async () => {
        const connection = await this.transport.connected();
        if (!this.isCaller && this.#joins && this.#connection !== connection) {
          await connection.call(this.#resumeFrame(false)); // Takes the attempt over.
        }
        await connection.call({ ...request, ...this.address });
      });
    } catch (error) {
      if (error.code !== "wrong_state" && !isLost(error)) throw error; // Else it has ended already.
    }
  }

  fail(reason) {
    let message = String(reason);
    if (message.length > MAX_FAILURE_MESSAGE) {
      // At a space, since half of a credential might not be recognised as one.
      message = `${message.slice(0, message.lastIndexOf(" ", MAX_FAILURE_MESSAGE) + 1)}…`;
    }
    return this.callUnjoined({ type: "fail", message });
  }

  async *read() {
    for (let event; (event = await this.nextEvent());) {
      yield event;
      if (event.type === "end" && !event.more) return;
    }
  }

  /** Null once the stream has ended. Aborting the wait loses nothing. */
  async nextEvent(signal) {
    const inbound = this.#inbound;
    const { unread } = inbound;
    while (true) {
      const event = unread.pop();
      if (event) return event;
      if (unread.rest) {
        await abortable(unread.fetchRest(this.transport), signal);
      } else if (inbound.isFinished) {
        const error = this.#readError ?? this.error;
        if (error && !inbound.hasEnded) throw error;
        return null;
      } else if (inbound.isPaused || (this.outcome && !inbound.isFollowing)) {
        const resume = async () => this.#resume(await this.transport.connected());
        await abortable(this.transport.retry(resume), signal);
      } else {
        await unread.arrived.wait(signal);
      }
    }
  }

  repeats(join) {
    return JSON.stringify(join) === JSON.stringify(this.#join);
  }

  /** Send a last request and leave, without waiting for the answer. */
  handBack(request) {
    if (this.over.aborted) return;
    this.transport.notify({ ...this.address, ...request });
    this.leave(new GatewayError("superseded", "the task was given up"));
  }

  /** Throw if the handoff has ended badly, or this participant has left it. */
  check() {
    if (this.error) throw this.error;
  }

  // What the gateway says

  onFrame(frame) {
    const inbound = this.#inbound;
    const isInbound = Boolean(frame.reply) === this.isCaller;
    switch (frame.type) {
      case "chunk":
        if (isInbound && !inbound.addChunk(frame)) {
          this.transport.notify({ type: "pause", id: frame.id, reply: this.isCaller });
        }
        break;
      case "cutover":
      case "end":
        if (isInbound) inbound.addBoundary(frame);
        // The stream being written is stored, even if the answer to its `end` gets lost.
        else if (frame.type === "end" && frame.pointer && !frame.more && this.#outbound.isEnding) {
          this.#outbound.release();
        }
        break;
      case "interrupt":
        if (isInbound) break;
        this.#interruptedTurn = frame.turn ?? 1;
        if (this.#interruptedTurn === this.#outbound.turn) this.onInterrupt?.();
        break;
      case "outcome":
        this.outcome = frame;
        if (inbound.isFollowing) inbound.finish();
        this.#conclude(errorOfOutcome(frame));
        break;
      case "error":
        if (frame.attempt === this.address.attempt) this.#onError(errorOfFrame(frame));
    }
    this.#retire();
  }

  onReconnect() {
    this.#inbound.isFollowing = false;
    this.#inbound.unread.arrived.notify();
    if (this.over.aborted) this.#retire();
    else if (this.#joins) this.#recover();
    else if (!this.isCaller) {
      this.leave(new GatewayError("superseded", "the connection dropped; a new offer follows"));
    }
  }

  /** Stop taking part, though the handoff may go on without this participant. */
  leave(error) {
    if (this.outcome && !this.#inbound.isFinished) this.#readError = error;
    this.#inbound.finish();
    this.#conclude(error);
    this.#retire();
  }

  #conclude(error) {
    this.#inbound.unread.arrived.notify();
    if (this.over.aborted) return;
    this.error = error;
    this.#join = null;
    this.#outbound.release();
    this.#over.abort(error ?? undefined);
  }

  /** Leave the roster once no frame is expected. Reading the rest of the text enters it again. */
  #retire() {
    if (!this.over.aborted || (this.#inbound.isFollowing && !this.#inbound.isFinished)) return;
    const key = keyOf(this.address.id, this.isCaller);
    if (this.#roster.get(key) === this) this.#roster.delete(key);
  }

  #onError(error) {
    if (error.retryable || error.code === "seq_gap") {
      // The gateway may have stopped sending to us too, so an outcome that comes
      // before the next resume does not mean that all the text has.
      this.#inbound.isFollowing = false;
      this.#inbound.unread.arrived.notify();
      // Errors for chunks that were in flight come before the answer to a new join.
      if (this.#connection && !this.#isAttaching) {
        this.#failures = this.#hasJustFailed ? this.#failures + 1 : 1;
        this.#lastFailure = performance.now();
        this.#connection = null;
        this.#recover();
      }
    } else if (error.code !== "wrong_state") {
      this.#abandon(error); // After `wrong_state` the outcome follows.
    }
  }

  #abandon(error) {
    if (!this.over.aborted && !isLost(error)) {
      const message = `${error.code}: ${error.message}`;
      this.transport.notify({ type: "fail", ...this.address, message });
    }
    this.leave(error);
  }

  // Staying attached

  get #hasJustFailed() {
    return performance.now() - this.#lastFailure < BACKOFF_RESET_MS;
  }

  #flush() {
    return this.transport.retry(() => this.#sync());
  }

  #recover() {
    this.#flush().catch((error) => this.#abandon(error));
  }

  /** Attach to the present connection if need be, and send all that is unsent. */
  #sync() {
    return this.#lock.run(async () => {
      const connection = await this.transport.connected();
      while (!this.over.aborted) {
        if (this.#connection !== connection) await this.#attach(connection);
        else if (this.#outbound.hasUnsent) await connection.send(this.#outbound.take());
        else break;
      }
      return connection;
    });
  }

  async #attach(connection) {
    const inbound = this.#inbound;
    if (this.#hasJustFailed) await backoff(this.#failures);
    this.#isAttaching = true;
    try {
      if (!this.joined) {
        const isFirst = ++this.#joins === 1 && !this.mayHaveJoined;
        await this.#sendJoin(connection, isFirst ? () => inbound.follow() : null);
        if (!isFirst) await this.#resume(connection); // An earlier try may have got through.
      } else {
        await this.#resume(connection);
        // A gateway that has restarted needs declared values again, for the result too.
        if (!this.#outbound.isSealed || this.#join?.secrets) await this.#sendJoin(connection);
      }
      // If the reading was stopped again meanwhile, `#sync` attaches once more.
      if (!inbound.isFollowing && !inbound.isPaused && !this.over.aborted) return;
    } catch (error) {
      if (!this.joined || error.code !== "wrong_state") {
        const isFinal = this.joined ? !error.retryable : !this.isCaller && isLost(error);
        if (isFinal) this.#abandon(error);
        throw error;
      }
    } finally {
      this.#isAttaching = false;
    }
    this.#connection = connection;
  }

  async #sendJoin(connection, onAnswer) {
    if (!this.#join) return;
    const answer = await connection.call(this.#join, onAnswer);
    this.joined ??= answer;
    if (!this.#outbound.isSealed) this.#outbound.rewind(answer);
  }

  #resume(connection) {
    const inbound = this.#inbound;
    inbound.isPaused = inbound.isFollowing = false;
    return connection.call(this.#resumeFrame(this.#connection !== connection), () => {
      inbound.follow();
      if (!inbound.isFinished) this.#roster.set(keyOf(this.address.id, this.isCaller), this);
    });
  }

  #resumeFrame(verify) {
    const { turn, after, checksum } = this.#inbound;
    const place = { turn, after, ...(verify && { checksum }) };
    return { type: "resume", ...this.address, reply: this.isCaller, ...place };
  }

  /** Send an `end`. It no longer matters once the callee has completed. */
  async #seal(end) {
    try {
      await this.call(end);
    } catch (error) {
      if (!this.outcome) throw error;
    }
    this.check();
  }

  #checkWritable(channel) {
    this.check();
    if (!this.outcome && this.#outbound.isEnding) throw wrongState("the stream has ended");
    if (this.#outbound.endedChannels.has(channel)) throw wrongState("the channel has ended");
  }

  #checkMaySpeak() {
    this.check();
    if (this.over.aborted || this.#outbound.isEnding) {
      throw wrongState("cannot speak after the end of the conversation");
    }
    const { turns } = this.transport.limits;
    if (this.#outbound.turn > turns) {
      const message = `each side has up to ${turns} turns; go on in a new handoff`;
      throw new GatewayError("too_many_turns", message);
    }
  }
}

/** One turn of the other side. */
class Turn {
  interrupted = false;
  cutover = null;
  #first;
  #nextEvent;
  #hasEnded = false;

  constructor(first, nextEvent) {
    this.#first = first;
    this.#nextEvent = nextEvent;
  }

  [Symbol.asyncIterator]() {
    return textOf(this.events());
  }

  async *events({ signal } = {}) {
    while (!this.#hasEnded) {
      const event = this.#first ?? (await this.#nextEvent(signal));
      this.#first = null;
      if (event?.type === "cutover") this.cutover = event;
      if (!event || event.type === "end") {
        this.#hasEnded = true;
        this.interrupted = event?.interrupted ?? true;
      }
      if (event) yield event;
    }
  }
}

/** Writing and taking turns, which a `Handoff` and a `Task` do alike. */
class Speaker {
  #participant;
  #ready;
  #dataTurn;
  #speaking = new Lock();
  #hearing = new Lock();
  #turn = null;
  #heard = null; // What a `hear` that was aborted had of its turn.

  /** `ready` is awaited before anything is done. It may put a first turn into `dataTurn`. */
  constructor(participant, ready = ignore, dataTurn = []) {
    this.id = participant.address.id;
    this.conversation = participant.hasTurns;
    this.#participant = participant;
    this.#ready = ready;
    this.#dataTurn = dataTurn;
  }

  async send(text, { channel } = {}) {
    await this.#ready();
    await this.#participant.send(text, channel);
  }

  async end({ channel } = {}) {
    await this.#ready();
    const end = () => this.#participant.end(channel);
    await (channel ? end() : this.#speaking.run(end));
  }

  async say(source) {
    await this.#joinConversation();
    this.#dataTurn.length = 0; // What is heard from now on answers this.
    return this.#speaking.run(() => this.#participant.say(source));
  }

  hear({ signal } = {}) {
    return this.#hearing.run(async () => {
      if (this.#heard === null && !(await this.#nextTurn(signal))) return null;
      this.#heard ??= "";
      for await (const text of textOf(this.#turn.events({ signal }))) this.#heard += text;
      const heard = this.#heard;
      this.#heard = null;
      return heard;
    });
  }

  async *turns({ signal } = {}) {
    for (let turn; (turn = await this.#nextTurn(signal));) yield turn;
  }

  async ask(source, options) {
    await this.say(source);
    return this.hear(options);
  }

  async interrupt() {
    await this.#joinConversation();
    await this.#participant.tell("interrupt");
  }

  #joinConversation() {
    if (this.conversation) return this.#ready();
    throw wrongState("this handoff has no turns; open it with `conversation: true`");
  }

  async #nextTurn(signal) {
    await this.#joinConversation();
    this.#heard = null;
    for await (const _ of this.#turn?.events({ signal }) ?? []); // Skip what is left of the last.
    const participant = this.#participant;
    const nextEvent = async (signal) => this.#dataTurn.shift() ?? participant.nextEvent(signal);
    // The wait itself reports whatever goes wrong.
    const timer = setTimeout(() => participant.tell("listen").catch(ignore), LISTEN_AFTER_MS);
    const first = await nextEvent(signal).finally(() => clearTimeout(timer));
    if (!first || (first.type === "end" && !first.more)) return null;
    return (this.#turn = new Turn(first, nextEvent));
  }
}

/** A handoff as its caller sees it. */
class Handoff extends Speaker {
  #participant;

  constructor(participant, to) {
    super(participant);
    this.to = to;
    this.#participant = participant;
  }

  reply() {
    return textOf(this.events());
  }

  events() {
    return this.#participant.read();
  }

  async result() {
    await new Promise((resolve) => onAbort(this.#participant.over, resolve));
    this.#participant.check();
    return this.#participant.outcome.result ?? null;
  }

  cancel() {
    return this.#participant.callUnjoined({ type: "cancel" });
  }

  fail(message = "") {
    return this.#participant.fail(message);
  }

  async info() {
    return fromWire(await this.#participant.transport.call({ type: "inspect", id: this.id }));
  }
}

/** A handoff as its callee sees it. */
class Task extends Speaker {
  data = null;
  history = [];
  #agent;
  #participant;
  #dataTurn;
  #loading = null;

  constructor(agent, participant, offer) {
    const dataTurn = [];
    super(participant, () => this.#load(), dataTurn);
    this.#agent = agent;
    this.#participant = participant;
    this.#dataTurn = dataTurn;
    // The gateway leaves out the fields that have their default.
    const defaults = {
      ...{ done: [], todo: [], facts: {}, params: {}, keys: [], watchers: [], lend: [] },
      ...{ parent: null, thread: null, onRisk: null, traceparent: null, pointer: null },
      timeoutS: 600,
    };
    const { attempt, sender, to, mode, summary, ...given } = fromWire(offer);
    Object.assign(this, { attempt, sender, to, mode, summary, signal: participant.over });
    for (const [name, value] of Object.entries(defaults)) this[name] = given[name] ?? value;
  }

  async accept(options = {}) {
    const { secrets } = toWire(options, "secrets");
    if (typeof secrets === "string") throw new TypeError("`secrets` is an array of strings");
    if (secrets) await this.#participant.declare(secrets);
    await this.#load();
  }

  text() {
    return textOf(this.events());
  }

  async *events() {
    await this.#load();
    if (this.mode === "stream") return yield* this.#participant.read();
    this.#dataTurn.length = 0;
    yield* this.#dataEvents(false);
  }

  async reply(source, { channel } = {}) {
    await this.#load();
    await this.#participant.pump(source, channel);
    await this.end({ channel });
  }

  async complete(result) {
    await this.#load();
    this.#participant.isFinishing = true;
    await this.#participant.call({ type: "complete", result });
    this.#participant.leave(null);
    this.#participant.check();
  }

  async refuse(kind, details = {}) {
    const refusal = typeof kind === "string" ? { ...details, kind } : kind;
    this.#participant.isFinishing = true;
    await this.#participant.callUnjoined({ type: "refuse", refusal });
    this.#participant.leave(null);
  }

  async fail(message = "") {
    this.#participant.isFinishing = true;
    await this.#participant.fail(message);
    this.#participant.leave(null);
  }

  async handOff(to, summary, options) {
    if (!this.signal.aborted) await this.#load();
    const family = { parent: this.id, traceparent: this.traceparent };
    return this.#agent.handOff(to, summary, { ...family, ...options });
  }

  upstream(name) {
    if (this.lend.includes(name)) return this.#participant.transport.endpoint.upstream(name);
    throw new RangeError(`this task was lent no key for "${name}"; its \`lend\` is [${this.lend}]`);
  }

  /** All callers share one promise, so calls that were not awaited still keep their order. */
  #load() {
    return (this.#loading ??= this.#fetch().catch((error) => {
      this.#loading = null;
      throw error;
    }));
  }

  async #fetch() {
    await this.#participant.join();
    const { transport, joined } = this.#participant;
    const { pointer, version, data = null, history = [] } = joined;
    this.data = pointer
      ? (await transport.call({ type: "get", key: pointer, version })).value
      : data;
    this.pointer = pointer ?? this.pointer;
    this.history = history;
    if (this.conversation && this.mode !== "stream") this.#dataTurn.push(...this.#dataEvents(true));
  }

  #dataEvents(more) {
    const end = endEvent({ pointer: this.pointer ?? `output/${this.sender}/${this.id}`, more });
    return this.data === null ? [end] : [textEvent(asText(this.data), null, false, {}), end];
  }
}

/** Run a handler on one task, so that the task gets an answer whatever the handler does. */
async function runHandler(handler, task, participant) {
  try {
    await task.accept(); // A mere offer has no `data`, and would not survive a reconnect.
    const result = await handler(task);
    if (!participant.over.aborted) await task.complete(result);
  } catch (error) {
    // The caller gets the message, by way of the scanner. A log would get it raw.
    if (!participant.over.aborted) {
      await (error instanceof Refused ? task.refuse(error.refusal) : task.fail(error)).catch(
        ignore,
      );
    }
  }
  participant.handBack({ type: "fail", message: "the handler stopped without an answer" });
}

/** Claims offers, one for each waiter, so that a busy agent leaves the rest to other workers. */
class Mailbox {
  #transport;
  #queue;
  #offers = new Set();
  #waiting = 0;
  #claimed = 0; // On the present connection.
  #changed = new Condition();

  constructor(transport, queue) {
    this.#transport = transport;
    this.#queue = queue;
  }

  /** The next offer, as `{ task, participant }`. */
  async next(leaseS, signal) {
    const transport = this.#transport;
    this.#waiting++;
    try {
      while (true) {
        signal?.throwIfAborted();
        if (transport.error) throw transport.error;
        for (const offer of this.#offers) {
          this.#offers.delete(offer);
          if (!offer.participant.over.aborted) return offer;
        }
        if (this.#claimed >= this.#waiting) await this.#changed.wait(signal);
        else
          await abortable(
            transport.retry(() => this.#claim(leaseS)),
            signal,
          );
      }
    } finally {
      if (!--this.#waiting && this.#claimed) {
        this.#claimed = 0;
        transport.notify({ type: "unclaim", queue: this.#queue });
      }
    }
  }

  put(offer) {
    this.#claimed = Math.max(0, this.#claimed - 1);
    this.#offers.add(offer);
    this.#changed.notify();
    // An offer that arrives after its waiter has gone is returned, so that another can take it.
    const giveBack = () =>
      this.#offers.delete(offer) && offer.participant.handBack({ type: "unclaim" });
    setTimeout(giveBack, GIVE_BACK_MS).unref?.();
  }

  /** The connection has gone, and its claims with it. */
  reset() {
    this.#claimed = 0;
    this.#changed.notify();
  }

  async #claim(leaseS) {
    const connection = await this.#transport.connected();
    if (this.#claimed >= this.#waiting) return;
    this.#claimed++;
    try {
      await connection.call({ type: "claim", queue: this.#queue, lease_s: leaseS });
    } catch (error) {
      if (connection === this.#transport.current) this.#claimed = Math.max(0, this.#claimed - 1);
      throw error;
    }
  }
}

/** The state behind one `Agent.watch`: both directions, in one queue. */
class Watch {
  #transport;
  #id;
  #unread = new Unread();
  #request = new ReadBuffer(this.#unread);
  #reply = new ReadBuffer(this.#unread);
  #isFollowing = false;
  #isOver = false;
  #error = null;

  constructor(transport, id) {
    this.#transport = transport;
    this.#id = id;
  }

  async *read(signal) {
    const unread = this.#unread;
    while (true) {
      signal?.throwIfAborted();
      const event = unread.pop();
      if (event) yield event;
      else if (unread.rest) await abortable(unread.fetchRest(this.#transport), signal);
      else if (this.#error) throw this.#error;
      else if (this.#isOver) return;
      else if (this.#isFollowing) await unread.arrived.wait(signal);
      else
        await abortable(
          this.#transport.retry(() => this.#follow()),
          signal,
        );
    }
  }

  onFrame(frame) {
    if (!this.#isFollowing) return; // It is repeated after the next `follow`.
    const stream = frame.reply ? this.#reply : this.#request;
    if (frame.type === "chunk" && !stream.addChunk(frame)) this.pause();
    if (frame.type === "cutover" || frame.type === "end") stream.addBoundary(frame);
    if (frame.type === "outcome") this.end(errorOfOutcome(frame));
    if (frame.type === "error" && frame.retryable) this.onReconnect();
    else if (frame.type === "error") this.end(errorOfFrame(frame));
  }

  onReconnect() {
    this.#isFollowing = false;
    this.#unread.arrived.notify();
  }

  /** Have the gateway send no more, until the program has read what is here. */
  pause() {
    this.onReconnect();
    this.#transport.notify({ type: "unfollow", id: this.#id });
  }

  end(error) {
    if (this.#isOver) return;
    [this.#isOver, this.#error] = [true, error];
    this.onReconnect();
  }

  async #follow() {
    const connection = await this.#transport.connected();
    if (this.#isOver) return;
    const streams = [this.#request, this.#reply];
    const [request, reply] = streams.map(({ turn, after, checksum }) => {
      return after ? { turn, after, checksum } : { turn };
    });
    await connection.call({ type: "follow", id: this.#id, request, reply }, ({ envelope }) => {
      this.#isFollowing = !this.#isOver;
      this.#request.beginsWithData = (envelope.mode ?? "stream") !== "stream";
      for (const stream of streams) [stream.isPaused, stream.isFollowing] = [false, true];
    });
  }
}

// Rooms

/** What one member says. The room writes to `state`, and the program reads it through this. */
class Message {
  #state;

  constructor(state, fields) {
    this.#state = state;
    const defaults = {
      partial: false,
      fromHistory: false,
      status: null,
      pointer: null,
      data: null,
    };
    Object.assign(this, defaults, fields);
  }

  async *[Symbol.asyncIterator]() {
    const state = this.#state;
    for (let position = 0; position < state.pieces.length || !this.status;) {
      if (position < state.pieces.length) yield state.pieces[position++];
      else if (state.error) throw state.error;
      else await state.changed.wait();
    }
  }

  async read() {
    let whole = "";
    for await (const text of this) whole += text;
    return whole;
  }
}

/** A member's connection to a room, which does not resume. */
class Room {
  #socket;
  #joined;
  #known; // Messages that ended during the join come with the history, and may come again live.
  #waiting = []; // The states of the messages that the program has yet to come to.
  #open = new Map();
  #unread = 0;
  #ended = 0;
  #answered = 0;
  #sends = 0;
  #hasLeft = false;
  #over = new AbortController();
  #changed = new Condition();
  #speaking = new Lock();

  constructor(name, socket, joined, agentClosing) {
    if (joined.type === "error") throw errorOfFrame(joined);
    if (joined.type !== "joined") throw new Unreachable("this gateway has only raw rooms");
    this.name = name;
    this.present = new Set(joined.present);
    this.#socket = socket;
    this.#joined = joined;
    this.#known = new Set(joined.history.map((past) => past.id));
    for (const { sender, text, truncated = false } of joined.history) {
      this.#add(
        this.#begin({ sender, partial: truncated, fromHistory: true, status: "complete" }),
        text,
      );
    }
    socket.onmessage = ({ data }) => {
      this.#onFrame(JSON.parse(data));
      this.#changed.notify();
      if (this.#unread <= MAX_ROOM_UNREAD) return;
      this.#fail(new GatewayError("overloaded", "too many of the room's messages are unread"));
    };
    socket.onerror = socket.onclose = ({ code, reason }) => {
      if (code >= CLOSE_REVOKED) this.#fail(new GatewayError("unauthorized", reason));
      else this.#fail(new Unreachable(reason || "the room's connection dropped; join again"));
    };
    onAbort(
      this.#over.signal,
      onAbort(agentClosing, () => this.close()),
    );
  }

  async *[Symbol.asyncIterator]() {
    while (!this.#hasLeft) {
      const state = this.#waiting.shift();
      if (state) {
        this.#unread -= state.unread;
        state.unread = null;
        yield state.message;
      } else {
        await this.#wait();
      }
    }
  }

  async say(source) {
    if (!this.#joined.may_send) throw new GatewayError("forbidden", "a listener may not send");
    const number = await this.#speaking.run(async () => {
      let interrupted = true;
      try {
        await this.#speak(source);
        interrupted = false;
      } finally {
        this.#ended++;
        await this.#send({ type: "end", interrupted });
      }
      return this.#ended;
    });
    const giveUp = () => this.#fail(new Unreachable("the gateway did not confirm the message"));
    const timer = setTimeout(giveUp, ANSWER_MS);
    try {
      while (this.#answered < number) await this.#wait();
    } finally {
      clearTimeout(timer);
    }
  }

  close() {
    this.#hasLeft = true;
    this.#fail(new Unreachable("the room has been left"));
  }

  async #speak(source) {
    let half = ""; // A room takes no split surrogate pair, so its first half waits for the second.
    for await (const item of itemsOf(source, this.#over.signal)) {
      for (const piece of slices(item, this.#joined.max_frame_bytes)) {
        const text = half + piece;
        half = /[\ud800-\udbff]/.test(text.at(-1)) ? text.at(-1) : "";
        await this.#send({
          type: "say",
          text: text.slice(0, text.length - half.length).toWellFormed(),
        });
      }
    }
    if (half) await this.#send({ type: "say", text: half.toWellFormed() });
  }

  async #send(frame) {
    this.#over.signal.throwIfAborted();
    this.#socket.send(JSON.stringify(frame));
    if (++this.#sends % SENDS_PER_PAUSE === 0) await sleep(0);
    await drained(this.#socket, () => !this.#over.signal.aborted);
  }

  #wait() {
    this.#over.signal.throwIfAborted();
    return this.#changed.wait();
  }

  #fail(error) {
    if (this.#over.signal.aborted) return;
    this.#over.abort(error);
    discard(this.#socket);
    this.#changed.notify();
    for (const state of this.#open.values()) {
      state.error = error;
      state.changed.notify();
    }
  }

  #onFrame(frame) {
    const { type, id, sender, seq, text, status } = frame;
    if (this.#known.has(id)) return;
    if (type === "text") {
      if (!this.#open.has(id)) this.#open.set(id, this.#begin({ sender, partial: seq > 0 }));
      this.#add(this.#open.get(id), text);
    } else if (type === "end") {
      let state = this.#open.get(id);
      this.#open.delete(id);
      if (status === "complete") state ??= this.#begin({ sender, partial: seq > 0 });
      if (state) Object.assign(state.message, { status, pointer: frame.pointer ?? null });
      state?.changed.notify();
    } else if (type === "raw") {
      const data = frame.data == null ? null : fromBase64(frame.data);
      this.#add(this.#begin({ sender, data, status: "complete" }), text ?? "");
    } else if (type === "presence") {
      if (frame.present) this.present.add(frame.agent);
      else this.present.delete(frame.agent);
    } else if (type === "said") {
      this.#answered++;
    } else if (type === "error") {
      this.#fail(errorOfFrame(frame));
    }
  }

  #begin(fields) {
    const unread = ITEM_COST + (fields.data?.length ?? 0); // Null once the program has the message.
    const state = { pieces: [], changed: new Condition(), error: null, unread };
    state.message = new Message(state, fields);
    this.#waiting.push(state);
    this.#unread += unread;
    return state;
  }

  #add(state, text) {
    if (text) state.pieces.push(text);
    state.changed.notify();
    if (state.unread === null) return;
    state.unread += text.length;
    this.#unread += text.length;
  }
}

// The blackboard and the agent

/** Reads and writes entries. A write is not retried, as it may have been applied unanswered. */
class Board {
  #transport;

  constructor(transport) {
    this.#transport = transport;
  }

  async get(key, options = {}) {
    const request = { type: "get", key, ...toWire(options, "version field") };
    return fromWire(await this.#transport.call(request));
  }

  async put(key, value, options = {}) {
    const request = { type: "put", key, value, ...toWire(options, "ifVersion ttlS") };
    return fromWire(await this.#transport.callOnce(request));
  }

  async delete(key, options = {}) {
    await this.#transport.callOnce({ type: "delete", key, ...toWire(options, "ifVersion") });
  }

  async history(key) {
    return (await this.#transport.call({ type: "history", key })).versions;
  }

  async *list(prefix = "", { pageSize: limit } = {}) {
    let after;
    do {
      const page = await this.#transport.call({ type: "list", prefix, after, limit });
      yield* page.entries;
      after = page.next;
    } while (after);
  }
}

const ENVELOPE =
  "id mode data done todo facts params keys parent thread timeoutS onRisk traceparent secrets " +
  "conversation watchers lend";
const CONTRACT = "callers paramsSchema resultSchema requiredKeys maxChars concurrency";
const LEAVING = {
  kind: "budget",
  evidence: "the callee has stopped serving",
  recovery: "try again",
  disposition: "retryable",
};

/** `crypto.randomUUID` would not do, since a page that is not served securely lacks it. */
function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Made by `connect`. */
class Agent {
  #transport;
  #replayBytes;
  #participants = new Map();
  #mailboxes = new Map();
  #watches = new Map();
  #pumps = new Set();
  #closing = new AbortController();
  #bid = null;

  constructor(transport, replayBytes) {
    this.name = transport.current.hello.agent;
    this.limits = fromWire(transport.limits);
    this.board = new Board(transport);
    this.#transport = transport;
    this.#replayBytes = replayBytes;
    transport.listener = {
      onFrame: (frame) => this.#onFrame(frame),
      onReconnect: () => {
        for (const each of [...this.#participants.values()]) each.onReconnect();
        for (const watch of this.#watches.values()) watch.onReconnect();
        for (const mailbox of this.#mailboxes.values()) mailbox.reset();
      },
      onClose: (error) => {
        for (const each of [...this.#participants.values()]) each.leave(error);
        for (const watch of this.#watches.values()) watch.end(error);
        for (const mailbox of this.#mailboxes.values()) mailbox.reset();
      },
    };
  }

  async handOff(to, summary, { stream, ...options } = {}) {
    const mode = options.data == null ? "stream" : "push";
    const open = { type: "open", id: newId(), to, summary, mode, ...toWire(options, ENVELOPE) };
    if (stream != null && open.mode !== "stream") {
      throw new TypeError('`stream` goes with mode "stream", and `data` with the others');
    }
    for (const option of ["conversation", "watchers", "lend"]) {
      if (open[option]?.length ?? open[option]) this.#checkSupported(option);
    }
    const earlier = this.#participants.get(keyOf(open.id, true));
    if (earlier && !earlier.over.aborted) {
      if (!earlier.repeats(open)) {
        throw new GatewayError("id_conflict", "another handoff is open under this id");
      }
      await earlier.join();
      return new Handoff(earlier, to);
    }
    const participant = this.#addParticipant(open, open.mode);
    participant.mayHaveJoined = options.id != null;
    try {
      await participant.join();
    } catch (error) {
      participant.leave(null);
      throw error;
    }
    const handoff = new Handoff(participant, to);
    if (stream != null && !participant.over.aborted) {
      const pump = this.#pump(handoff, participant, stream).then(() => this.#pumps.delete(pump));
      this.#pumps.add(pump);
    }
    return handoff;
  }

  async *inbox({ queue, leaseS, signal } = {}) {
    while (true) yield (await this.#nextOffer(queue, leaseS, signal)).task;
  }

  async serve(handler, { concurrency = 8, queue, leaseS, signal } = {}) {
    if (typeof handler !== "function") throw new TypeError("the handler must be a function");
    if (!(concurrency >= 1)) throw new RangeError("concurrency must be at least 1");
    // Each worker has a signal of its own, since Node warns of over ten listeners on one.
    const workers = Array.from({ length: concurrency }, () => new AbortController());
    const stop = () => workers.forEach((worker) => worker.abort());
    const undos = [onAbort(signal, stop), onAbort(this.#closing.signal, stop)];
    const work = async ({ signal }) => {
      while (true) {
        const { task, participant } = await this.#nextOffer(queue, leaseS, signal);
        // When serving stops, let another worker have the task now.
        const undo = onAbort(signal, () => {
          if (!participant.isFinishing) participant.handBack({ type: "refuse", refusal: LEAVING });
        });
        await abortable(runHandler(handler, task, participant), signal).finally(undo);
      }
    };
    try {
      await Promise.all(workers.map(work));
    } catch (error) {
      if (!workers[0].signal.aborted) throw error;
    } finally {
      stop();
      for (const undo of undos) undo();
    }
  }

  async *watch(id, { signal } = {}) {
    this.#checkSupported("watch");
    const again = new GatewayError("superseded", "this agent has begun to watch it again");
    this.#watches.get(id)?.end(again);
    const watch = new Watch(this.#transport, id);
    this.#watches.set(id, watch);
    try {
      yield* watch.read(signal);
    } finally {
      watch.end(null);
      if (this.#watches.get(id) === watch) {
        this.#watches.delete(id);
        watch.pause();
      }
    }
  }

  async room(name, { history = 0 } = {}) {
    if (!Number.isInteger(history) || history < 0)
      throw new RangeError("history must be 0 or more");
    if (this.#transport.error) throw this.#transport.error;
    this.#checkSupported("room");
    const path = `/v1/rooms/${encodeURIComponent(name)}`;
    const make = (socket, joined) => new Room(name, socket, joined, this.#closing.signal);
    return this.#transport.endpoint.open(path, { history }, "handoff.room.v1", make);
  }

  async register({ bid, ...options } = {}) {
    const profile = toWire(options, "description capabilities contract");
    profile.contract &&= toWire(profile.contract, CONTRACT);
    this.#bid = bid;
    await this.#transport.call({ type: "register", ...profile });
  }

  async agents(capability) {
    return fromWire((await this.#transport.call({ type: "agents", capability })).agents);
  }

  async inspect(id) {
    return fromWire(await this.#transport.call({ type: "inspect", id }));
  }

  async decide(id, action, { to } = {}) {
    return fromWire(await this.#transport.callOnce({ type: "decide", id, action, to }));
  }

  async close({ wait = true } = {}) {
    while (wait && this.#pumps.size) await Promise.all(this.#pumps);
    this.#closing.abort();
    this.#transport.close(new GatewayError("closed", "this agent's connection has been closed"));
  }

  /** Release 0.1.0 ignores the fields that it does not know, so these would only hang. */
  #checkSupported(feature) {
    if (this.#transport.limits.turns) return;
    throw new GatewayError("unsupported", `this gateway is too old for \`${feature}\`; upgrade it`);
  }

  #addParticipant(join, mode) {
    return new Participant(this.#transport, this.#participants, join, mode, this.#replayBytes);
  }

  async #pump(handoff, participant, stream) {
    try {
      if (handoff.conversation) await handoff.say(stream);
      else if (await participant.pump(stream)) await participant.end();
    } catch (error) {
      if (!participant.over.aborted) await participant.fail(error).catch(ignore);
    }
  }

  async #nextOffer(queue, leaseS, signal) {
    queue ??= undefined;
    if (!this.#mailboxes.has(queue))
      this.#mailboxes.set(queue, new Mailbox(this.#transport, queue));
    const offer = await this.#mailboxes.get(queue).next(leaseS, signal);
    if (offer.leaseS) {
      // A lost lease is reported on its own, and a new connection renews by resuming.
      const renew = () => this.#transport.notify({ type: "renew", ...offer.participant.address });
      const timer = setInterval(renew, Math.min((offer.leaseS * 1000) / 3, ANSWER_MS));
      onAbort(offer.participant.over, () => clearInterval(timer));
    }
    return offer;
  }

  #onFrame(frame) {
    if (frame.type === "offer") this.#onOffer(frame);
    else if (frame.type === "bid_request") this.#onBidRequest(frame);
    else if (frame.from || frame.watching) this.#watches.get(frame.id)?.onFrame(frame);
    else {
      this.#participants.get(keyOf(frame.id, false))?.onFrame(frame);
      this.#participants.get(keyOf(frame.id, true))?.onFrame(frame);
    }
  }

  #onOffer(offer) {
    const { id, attempt, conversation, mode, queue, lease_s: leaseS } = offer;
    const earlier = this.#participants.get(keyOf(id, false));
    earlier?.leave(new GatewayError("superseded", "the task has been offered again"));
    const participant = this.#addParticipant({ type: "accept", id, attempt, conversation }, mode);
    this.#mailboxes
      .get(queue)
      ?.put({ task: new Task(this, participant, offer), participant, leaseS });
  }

  async #onBidRequest(request) {
    if (!this.#bid) return;
    const { id } = request;
    const score = await Promise.resolve(fromWire(request)).then(this.#bid).catch(ignore);
    if (score == null) this.#transport.notify({ type: "refuse", id, refusal: { kind: "scope" } });
    else this.#transport.notify({ type: "propose", id, score });
  }
}

export async function connect(url, options = {}) {
  toWire(options, "token name reconnectS replayBytes WebSocket");
  const { token, name, reconnectS = 60, replayBytes = 64 << 20 } = options;
  const endpoint = new Endpoint(url, token, name, options.WebSocket ?? globalThis.WebSocket);
  const transport = new Transport(endpoint, reconnectS * 1000);
  await transport.dial();
  return new Agent(transport, replayBytes);
}
