// One agent streams text to another, over the native protocol. No package is needed.
//
//   handoff-gateway serve --open
//   node handoff.mjs [URL] [TEXT]        (Node 20: node --experimental-websocket handoff.mjs)

const [url = "ws://127.0.0.1:8765", text = "Log in with password=correct-Horse-42 today"] =
  process.argv.slice(2);

function connect(name, onFrame) {
  // With tokens: new WebSocket(`${url}/v1/ws`, ["handoff.v1", `bearer.${token}`])
  const socket = new WebSocket(`${url}/v1/ws?agent=${name}`);
  const send = (frame) => socket.send(JSON.stringify(frame));
  socket.onerror = () => fail(`cannot reach an open gateway at ${url}`);
  socket.onmessage = ({ data }) => {
    const frame = JSON.parse(data);
    if (frame.type === "error") fail(`${frame.code}: ${frame.message}`);
    onFrame(frame, send);
    if (frame.type === "outcome") socket.close();
  };
}

function fail(message) {
  console.error(message);
  process.exit(1);
}

let received = "";
connect("writer", (frame, send) => {
  const { type, id } = frame;
  if (type === "offer") send({ type: "accept", id });
  if (type === "chunk") received += frame.text;
  if (type === "end") send({ type: "complete", id, result: { received } });
});

connect("researcher", (frame, send) => {
  if (frame.type === "hello") {
    const id = crypto.randomUUID();
    send({ type: "open", id, to: "writer", summary: "Read this", on_risk: "redact" });
    for (const token of text.match(/.{1,4}/gsu) ?? []) send({ type: "chunk", id, text: token });
    send({ type: "end", id });
  }
  if (frame.type === "outcome") console.log(`${frame.state}: ${frame.result?.received}`);
});
