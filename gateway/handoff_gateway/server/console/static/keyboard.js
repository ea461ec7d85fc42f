import { h } from "./dom.js";
import { go } from "./route.js";
import { openDialog } from "./widgets.js";

export function showShortcuts(sections) {
  const rows = [
    [`1 – ${sections.length}`, "Go to a section"],
    ["j  k", "Next and previous row"],
    ["Enter", "Open the row"],
    ["/  Esc", "Into the filter, and out of it"],
    ["?", "This list"],
  ];
  const keys = (names) => names.split("  ").map((name) => h("kbd", name));
  openDialog(
    "Keyboard",
    h(
      "dl.facts",
      rows.map(([names, effect]) => [h("dt", keys(names)), h("dd", effect)]),
    ),
    h("form.actions", { method: "dialog" }, h("button", "Close")),
  );
}

export function listenForShortcuts(sections, signal) {
  const shortcuts = {
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    "/": () => document.querySelector("main input, main textarea")?.focus(),
    "?": () => showShortcuts(sections),
    ...Object.fromEntries(sections.map((view, index) => [index + 1, () => go(view)])),
  };
  const onKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
    if (event.target.closest("input, textarea, select")) {
      if (event.key === "Escape") event.target.blur();
    } else if (Object.hasOwn(shortcuts, event.key)) {
      event.preventDefault();
      shortcuts[event.key]();
    }
  };
  document.addEventListener("keydown", onKey, { signal });
}

function moveFocus(step) {
  const rows = [...document.querySelectorAll("main a.row")];
  const focused = document.activeElement;
  const current = rows.findIndex((row) => (row.closest("tr, article") ?? row).contains(focused));
  rows[Math.max(0, current + step)]?.focus();
}
