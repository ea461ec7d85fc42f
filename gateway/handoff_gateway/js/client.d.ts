// The names are those of the Python SDK, in camelCase. A name that ends in `S` is in seconds.

/** Connect as the agent that `token` belongs to, or as `name` on an open gateway. */
export function connect(url: string | URL, options?: ConnectOptions): Promise<Agent>;

export interface ConnectOptions {
  token?: string | undefined;
  name?: string | undefined;
  /** For how long a dropped connection is made again, after which every handoff resumes. 60. */
  reconnectS?: number;
  /** How much each stream being written keeps for that. 64 MiB. */
  replayBytes?: number;
  /** For Node 20 without `--experimental-websocket`: the class from the `ws` package. */
  WebSocket?: new (url: string, protocols: string[]) => unknown;
}

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface Agent {
  readonly name: string;
  readonly limits: Readonly<Record<string, number>>;
  readonly board: Board;
  /**
   * Open a handoff to an agent or a route, or in mode "pull" a queue. This resolves once the
   * gateway has stored it, and sends `stream` in the background. With neither `stream` nor `data`,
   * write the request with `send` and `end`, or with `say`.
   */
  handOff(to: string, summary: string, options?: HandoffOptions): Promise<Handoff>;
  /**
   * Run `handler` on each task, until `signal` aborts or the agent is closed. What it returns
   * completes the task, a `Refused` that it throws refuses it, and another error fails it.
   */
  serve(
    handler: (task: Task) => unknown,
    options?: InboxOptions & { concurrency?: number },
  ): Promise<void>;
  /** The tasks sent to this agent, or those of a queue, whose leases renew themselves. */
  inbox(options?: InboxOptions): AsyncGenerator<Task, void>;
  /** Both directions of a handoff, from the start. It ends with it, throwing as `result` does. */
  watch(id: string, options?: Abortable): AsyncGenerator<StreamEvent & { sender: string }, void>;
  /** Join a room, and first get up to `history` earlier messages. */
  room(name: string, options?: { history?: number }): Promise<Room>;
  /** Say what this agent does and accepts. `bid` gives a task a score, or null to decline. */
  register(
    profile?: Profile & { bid?: (request: BidRequest) => number | null | Promise<number | null> },
  ): Promise<void>;
  agents(
    capability?: string,
  ): Promise<(Profile & { name: string; online: boolean; load: number })[]>;
  inspect(id: string): Promise<HandoffInfo>;
  /** As the operator, settle a review, an escalation or a dead letter. */
  decide(
    id: string,
    action: "release" | "deny" | "retry" | "reroute",
    options?: { to?: string },
  ): Promise<{ id: string; state: State }>;
  /** Stop serving, leave all rooms and disconnect; by default after `handOff`'s streams are sent. */
  close(options?: { wait?: boolean }): Promise<void>;
}

export interface InboxOptions extends Abortable {
  queue?: string;
  leaseS?: number;
}

export type Mode = "stream" | "push" | "pointer" | "pull";
export type OnRisk = "redact" | "cutover" | "review" | "block";
export type State =
  | "offered"
  | "accepted"
  | "escalated"
  | "completed"
  | "refused"
  | "failed"
  | "cancelled"
  | "timed_out";

/** What a callee may know before it accepts. */
export interface Envelope {
  id: string;
  to: string;
  summary: string;
  mode: Mode;
  done: unknown[] | string;
  todo: unknown[] | string;
  facts: Record<string, unknown> | unknown[] | string;
  params: Record<string, unknown>;
  keys: string[];
  parent: string | null;
  thread: string | null;
  timeoutS: number;
  onRisk: OnRisk | null;
  traceparent: string | null;
  conversation: boolean;
  watchers: string[];
  /** The upstreams at which the callee may use the keys that it is sent handles of. */
  lend: string[];
}

export interface HandoffOptions extends Partial<Omit<Envelope, "to" | "summary">> {
  stream?: Source;
  data?: unknown;
  /** Values that must not get through. */
  secrets?: string[];
}

// Streams

/** More text on one channel. `live` is false for what was fetched after a cutover. */
export interface Text {
  type: "text";
  text: string;
  channel: string | null;
  live: boolean;
  sender: string | null;
}

/** A named channel has ended. */
export interface ChannelEnd {
  type: "channelEnd";
  channel: string;
  sender: string | null;
}

/** Live text has stopped. The client fetches the rest once the writer has ended. */
export interface Cutover {
  type: "cutover";
  pointer: string;
  rules: string[];
  sender: string | null;
}

/** The stream, or with `more` one turn of it, has ended and is stored at `pointer`. */
export interface End {
  type: "end";
  pointer: string;
  more: boolean;
  interrupted: boolean;
  sender: string | null;
}

export type StreamEvent = Text | ChannelEnd | Cutover | End;

export type Items<T> = string | Iterable<T> | AsyncIterable<T> | ReadableStream<T>;

/** What is written. A function is given a signal that aborts when no more text is wanted. */
export type Source<T = string | StreamEvent | Pick<Text, "type" | "text" | "channel">> =
  Items<T> | ((signal: AbortSignal) => Items<T> | Promise<Items<T>>);

/** One turn of the other side. Iterating gives its default channel's text as it arrives. */
export interface Turn extends AsyncIterable<string> {
  /** Known once the turn has ended. */
  readonly interrupted: boolean;
  readonly cutover: Cutover | null;
  events(options?: Abortable): AsyncGenerator<StreamEvent, void>;
}

/** What both sides do. From `say` on, it needs `conversation: true`. */
export interface Speaker {
  readonly id: string;
  readonly conversation: boolean;
  /** The other side's stream, with its channels and its cutover. */
  events(): AsyncGenerator<StreamEvent, void>;
  send(text: string, options?: { channel?: string }): Promise<void>;
  /** End one channel, or this side's whole stream, which resolves once it is sealed. */
  end(options?: { channel?: string }): Promise<void>;
  fail(message?: string): Promise<void>;
  /** Speak one turn. False if the other side interrupted it. */
  say(source: Source): Promise<boolean>;
  /** The other side's next turn, whole, or null when it has ended. Aborting loses nothing. */
  hear(options?: Abortable): Promise<string | null>;
  /** The other side's turns, each as it begins. What is left unread of one is skipped. */
  turns(options?: Abortable): AsyncGenerator<Turn, void>;
  /** Say, then hear. */
  ask(source: Source, options?: Abortable): Promise<string | null>;
  /** Make the other side's `say` return early. Throws `wrong_state` if it is not speaking. */
  interrupt(): Promise<void>;
}

/** A handoff as its caller sees it. */
export interface Handoff extends Speaker {
  readonly to: string;
  /** The reply's default channel as it arrives, and after a cutover the rest. */
  reply(): AsyncGenerator<string, void>;
  /** Wait for the outcome. Throws `Refused`, `Failed`, `Cancelled` or `TimedOut`. */
  result(): Promise<unknown>;
  /** Cancel the handoff and all of its sub-tasks, unless it has ended. */
  cancel(): Promise<void>;
  info(): Promise<HandoffInfo>;
}

/** A handoff as its callee sees it. Reading, replying or completing accepts it. */
export interface Task extends Speaker, Readonly<Envelope> {
  readonly attempt: number;
  readonly sender: string;
  readonly pointer: string | null;
  /** Aborts when the task is over, so that a handler can stop its work. */
  readonly signal: AbortSignal;
  /** Null until the task is accepted, which `serve` does before it calls a handler. */
  readonly data: unknown;
  /** The earlier handoffs of the task's thread, once it is accepted. */
  readonly history: {
    id: string;
    summary: string;
    request: unknown;
    reply: string;
    result: unknown;
  }[];
  /** Take the task on. `secrets` are values that must not get into the reply or result. */
  accept(options?: { secrets?: string[] }): Promise<void>;
  /** The request's default channel as it arrives, and after a cutover the rest. */
  text(): AsyncGenerator<string, void>;
  /** Write all of the reply, or of one of its channels, and end that. */
  reply(source: Source, options?: { channel?: string }): Promise<void>;
  complete(result?: unknown): Promise<void>;
  refuse(kind: Refusal["kind"] | Refusal, details?: Omit<Refusal, "kind">): Promise<void>;
  /** Open a sub-task: bounded by this task's deadline, and cancelled with it. */
  handOff(to: string, summary: string, options?: HandoffOptions): Promise<Handoff>;
  /** The base URL and headers for calls with a lent key, which work from `accept` on. */
  upstream(name: string): { baseUrl: string; headers: Record<string, string> };
}

// Rooms

/** Iterate for the other members' messages. It throws `Unreachable` if the connection drops. */
export interface Room extends AsyncIterable<Message> {
  readonly name: string;
  readonly present: ReadonlySet<string>;
  /** Send one message. If `source` throws, the others see it end as interrupted. */
  say(source: Source<string>): Promise<void>;
  close(): void;
}

/** What one member says. Iterate for its text as it arrives, or `read` it whole. */
export interface Message extends AsyncIterable<string> {
  /** Set by the gateway. */
  readonly sender: string;
  /** Whether it was under way when you joined, or is too long for the history. */
  readonly partial: boolean;
  readonly fromHistory: boolean;
  /** Null until the end. */
  readonly status: "complete" | "interrupted" | "blocked" | null;
  /** Where the whole text is, after a cutover. */
  readonly pointer: string | null;
  /** A raw member's binary frame. */
  readonly data: Uint8Array | null;
  read(): Promise<string>;
}

// The blackboard and the directory

export interface Version {
  key: string;
  version: number;
  author: string;
  time: number;
  size: number;
}

export interface Board {
  /** `field` is a key or dotted path, or several. */
  get(
    key: string,
    options?: { version?: number; field?: string | string[] },
  ): Promise<Omit<Version, "size"> & { value: unknown; expiresAt?: number }>;
  /** `ifVersion: 0` only creates. A write is not retried after a dropped connection. */
  put(
    key: string,
    value: unknown,
    options?: { ifVersion?: number; ttlS?: number },
  ): Promise<{ key: string; version: number; redacted: { rule: string; count: number }[] }>;
  delete(key: string, options?: { ifVersion?: number }): Promise<void>;
  history(key: string): Promise<Version[]>;
  list(prefix?: string, options?: { pageSize?: number }): AsyncGenerator<Version, void>;
}

export interface Profile {
  description?: string;
  capabilities?: string[];
  contract?: {
    callers?: string[];
    paramsSchema?: object;
    resultSchema?: object;
    requiredKeys?: string[];
    maxChars?: number;
    concurrency?: number;
  } | null;
}

export interface BidRequest {
  id: string;
  sender: string;
  summary: string;
  deadlineS: number;
}

export interface StreamInfo {
  pointer: string;
  sealed: boolean;
  version: number | null;
  cutBy: string[];
  inReview: boolean;
}

export interface HandoffInfo {
  id: string;
  sender: string;
  envelope: Pick<Envelope, "id" | "to" | "summary"> & Partial<Envelope>;
  state: State;
  createdAt: number;
  deadline: number;
  endedAt: number | null;
  waitingFor: string | null;
  attempts: {
    number: number;
    target: string;
    agent: string | null;
    ending: string | null;
    message: string;
  }[];
  request: StreamInfo;
  reply: StreamInfo | null;
  turns?: (StreamInfo & { reply: boolean; turn: number; interrupted: boolean })[];
  children: string[];
  result: unknown;
  refusal: Refusal | null;
  error: { code: string; message: string } | null;
}

// Errors

export interface Refusal {
  kind: "scope" | "precondition" | "policy" | "evidence" | "budget" | "schema";
  evidence?: unknown;
  recovery?: unknown;
  disposition?: "fatal" | "retryable" | "escalation";
}

/** A request failed. `code` is stable, and the protocol's page lists the gateway's codes. */
export class GatewayError extends Error {
  constructor(code: string, message: string, retryable?: boolean);
  readonly code: string;
  readonly retryable: boolean;
}

/** There is no connection to the gateway. A request that was under way may have been applied. */
export class Unreachable extends GatewayError {
  constructor(message: string);
}

/** A handoff had an outcome other than `completed`. */
export class HandoffError extends Error {
  constructor(code: string, message?: string);
  readonly code: string;
}

/** The callee refused, or the gateway did for it. A handler may throw this to refuse. */
export class Refused extends HandoffError {
  constructor(refusal: Refusal);
  readonly refusal: Required<Refusal>;
}

/** One side gave up or vanished, or a policy ended the handoff. `code` says which. */
export class Failed extends HandoffError {}

/** The caller or an operator cancelled the handoff, or its parent ended. */
export class Cancelled extends HandoffError {}

/** A deadline passed. */
export class TimedOut extends HandoffError {}
