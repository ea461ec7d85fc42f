// What a handoff's record says of its two sides and their turns.

/** Who has it or is offered it. After a route or a reroute, that is not the envelope's `to`. */
export function receiverOf({ attempts, envelope }) {
  const last = attempts.at(-1);
  return last?.agent ?? last?.target ?? envelope.to;
}

/** A conversation's turns, or else the request and the reply. */
export function turnsOf({ turns, request, reply }) {
  const streams = [request, reply].filter(Boolean);
  return turns ?? streams.map((stream, index) => ({ ...stream, reply: index > 0, turn: 1 }));
}

/** The turn that a release would deliver. */
export const heldTurn = (info) => turnsOf(info).find((turn) => turnId(turn) === info.waiting_id);

export const turnId = ({ reply, turn = 1 }) => `${reply ? "reply" : "request"}-${turn}`;

export const turnName = (info, { reply, turn }) =>
  `${info.turns ? `turn ${turn} of ` : ""}the ${reply ? "reply" : "request"}`;

/** The sender and the receiver of a turn, or else of the handoff. */
export const endsOf = (info, turn) =>
  turn?.reply ? [receiverOf(info), info.from] : [info.from, receiverOf(info)];
