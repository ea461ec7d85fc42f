// Numbers, times and names, as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const today = new Intl.DateTimeFormat(undefined, time);
const anotherDay = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...time });

const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "min"],
  [1, "s"],
  [1e-3, "ms"],
  [1e-6, "µs"],
];

export const count = (number) => whole.format(number);
export const compact = (number) => (number < 10_000 ? count(number) : short.format(number));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const bytes = (size) => (size < 1000 ? `${size} B` : `${count(size / 1000)} kB`);

export function duration(seconds) {
  if (seconds <= 0) return "0";
  const [size, unit] = UNITS.find(([each]) => seconds >= each) ?? UNITS.at(-1);
  const amount = seconds / size;
  return `${Number(amount.toFixed(amount < 10 ? 1 : 0))} ${unit}`;
}

export function clock(seconds) {
  const date = new Date(seconds * 1000);
  return (date.toDateString() === new Date().toDateString() ? today : anotherDay).format(date);
}

export const asText = (value) =>
  typeof value === "string" ? value : JSON.stringify(value, null, 2);
