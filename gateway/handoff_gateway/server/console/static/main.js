// Signing in and out.

import { get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { takeToken } from "./route.js";
import { brand, shell } from "./shell.js";
import { restoreTheme } from "./theme.js";
import { field } from "./widgets.js";

const REJECTIONS = {
  unauthorized: "The gateway does not know this token.",
  forbidden: "This is an agent's token. The console needs the operator's.",
};

let signedIn = new AbortController();

function enter() {
  signedIn.abort();
  signedIn = new AbortController();
  shell(signedIn.signal, signOut);
}

async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) return signOut(REJECTIONS.unauthorized);
  try {
    await get("console/api/overview", {}, token);
  } catch (error) {
    return signOut(REJECTIONS[error.code] ?? error.message);
  }
  session.begin(token);
  enter();
}

function signOut(reason) {
  signedIn.abort();
  session.end();
  document.title = "Sign in · Handoff Gateway";
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    signIn(token.value.trim());
  };
  const form = h(
    "form.card",
    { onsubmit },
    brand(),
    field("Operator token", token),
    h("p.problem", { role: "alert" }, reason),
    h("button.primary", "Sign in"),
    h("p.faint", "It is in ", h("code", "operator.token"), ", in the gateway's data directory."),
  );
  fill(document.body, h("main.sign-in", form));
  token.focus();
}

function signInFromAddress() {
  const token = takeToken();
  return token !== undefined && signIn(token);
}

restoreTheme();
session.onRejected = () => session.token() && signOut("The token is no longer valid.");
addEventListener("hashchange", signInFromAddress);
if (!signInFromAddress()) (session.token() ? enter : signOut)();
