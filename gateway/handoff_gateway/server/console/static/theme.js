import { h } from "./dom.js";

const THEME = "handoff-gateway.theme";
const NEXT = { auto: "light", light: "dark", dark: "auto" };
const root = document.documentElement;

export function restoreTheme() {
  root.dataset.theme = localStorage.getItem(THEME) ?? "auto";
}

export function themeButton() {
  const label = () => `Theme: ${root.dataset.theme}`;
  const onclick = ({ target }) => {
    localStorage.setItem(THEME, NEXT[root.dataset.theme] ?? "auto");
    restoreTheme();
    target.textContent = label();
  };
  return h("button.quiet", { onclick }, label());
}
