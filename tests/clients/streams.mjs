// `node streams.mjs serve` starts the servers; `node streams.mjs CLIENT URL` prints what one got.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

const { TEXT, LOGIN } = process.env;
const [role, url] = process.argv.slice(2);

async function* pieces() {
  for (const piece of TEXT.match(/.{1,5}/g)) {
    await sleep(15);
    yield piece;
  }
}

async function serve() {
  const { Server } = await import("socket.io");
  const { buildSchema } = await import("graphql");
  const { useServer } = await import("graphql-ws/use/ws");
  const { WebSocketServer } = await import("ws");
  const ai = await import("ai");

  const http = createServer((request, response) => {
    const stream = ai.createUIMessageStream({
      async execute({ writer }) {
        writer.write({ type: "text-start", id: "0" });
        for await (const delta of pieces()) writer.write({ type: "text-delta", id: "0", delta });
        writer.write({ type: "text-end", id: "0" });
      },
    });
    ai.pipeUIMessageStreamToResponse({ response, stream });
  });

  const io = new Server(http, { destroyUpgrade: false });
  io.use((socket, next) => next(socket.handshake.auth.token === LOGIN ? undefined : Error("login")));
  io.on("connection", async (socket) => {
    let heard = "";
    socket.on("say", (text) => (heard += text));
    // Spaced and reversed, so that the relay cannot hide on the way back what it missed.
    socket.on("heard", (answer) => answer([...heard].reverse().join(" ")));
    for await (const text of pieces()) socket.emit("token", { text });
    socket.emit("token", { text: " ghp_ab" });
  });

  const sockets = new WebSocketServer({ noServer: true });
  http.on("upgrade", (request, socket, head) => {
    if (request.url !== "/graphql") return;
    sockets.handleUpgrade(request, socket, head, (ws) => sockets.emit("connection", ws, request));
  });
  const schema = buildSchema("type Query { a: Int } type Subscription { text: String }");
  async function* text() {
    for await (const piece of pieces()) yield { text: piece };
  }
  const onConnect = ({ connectionParams }) => connectionParams.token === LOGIN;
  useServer({ schema, roots: { subscription: { text } }, onConnect }, sockets);

  http.listen(0, "127.0.0.1", () => console.log("port", http.address().port));
}

async function socketIo(transports) {
  const { io } = await import("socket.io-client");
  const socket = io(url, { transports, auth: { token: LOGIN }, reconnection: false });
  let text = "";
  await new Promise((resolve, reject) => {
    socket.on("connect_error", reject).on("disconnect", reject);
    // The last piece could begin a key, so it comes only when the relay's wait runs out.
    socket.on("token", (token) => (text += token.text).endsWith(" ghp_ab") && resolve());
  });
  for await (const piece of pieces()) socket.emit("say", piece);
  socket.emit("say", " ghp_ab");
  const heard = await socket.emitWithAck("heard");
  const transport = socket.io.engine.transport.name;
  socket.off("disconnect").close();
  return { text, heard, transport };
}

async function graphql() {
  const { createClient } = await import("graphql-ws");
  const client = createClient({
    url: `${url.replace("http", "ws")}/graphql`,
    webSocketImpl: (await import("ws")).WebSocket,
    connectionParams: { token: LOGIN },
  });
  const texts = ["", ""];
  await Promise.all(
    texts.map(async (_, n) => {
      for await (const { data } of client.iterate({ query: "subscription { text }" })) {
        texts[n] += data.text;
      }
    }),
  );
  return texts;
}

async function vercel() {
  const { DefaultChatTransport, readUIMessageStream } = await import("ai");
  const chat = { chatId: "c", messages: [], trigger: "submit-message" };
  const stream = await new DefaultChatTransport({ api: `${url}/chat` }).sendMessages(chat);
  let last;
  try {
    for await (last of readUIMessageStream({ stream, terminateOnError: true }));
  } catch (error) {
    return { error: error.message };
  }
  return { text: last.parts[0].text };
}

if (role === "serve") {
  await serve();
} else {
  const client = { graphql, vercel }[role] ?? (() => socketIo(role.split(",")));
  console.log(JSON.stringify(await client()));
  process.exit(0);
}
