import { h } from "./dom.js";
import { openDialog } from "./widgets.js";

const tabs = () => document.querySelectorAll("aside nav a:not([hidden])");

export function showShortcuts() {
  const rows = [
    [`1 – ${tabs().length}`, "Go to a section"],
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

export function listenForShortcuts(signal) {
  const shortcuts = {
    j: () => moveFocus(1),
    k: () => moveFocus(-1),
    "/": () => document.querySelector("main input, main textarea")?.focus(),
    "?": showShortcuts,
    ...Object.fromEntries([..."123456789"].map((key) => [key, () => tabs()[key - 1]?.click()])),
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
  // A table's row that has no link is focused itself.
  const selector = "main a.row, main tbody tr:not(:has(a.row))";
  const rows = [...document.querySelectorAll(selector)].filter((row) => row.checkVisibility());
  const focused = document.activeElement;
  const current = rows.findIndex((row) => (row.closest("tr, article") ?? row).contains(focused));
  rows[Math.max(0, current + step)]?.focus();
}
