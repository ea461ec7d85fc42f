// The address after `#` names the view and its filters, so any of them can be bookmarked.

import { queryString } from "./api.js";

export const link = (view, query) => `#/${view}${queryString(query)}`;
export const handoffLink = (id) => link("handoff", { id });
export const credentialLink = (fingerprint) => link("credential", { fingerprint });

export function go(view, query) {
  location.hash = link(view, query);
}

export function currentRoute() {
  const [, view = "", query = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { view: view || "overview", query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The token of `#token=...`, which is taken out of the address and the history. */
export function takeToken() {
  const token = location.hash.match(/^#token=(.*)$/)?.[1];
  if (token !== undefined) history.replaceState(null, "", location.pathname);
  return token;
}
