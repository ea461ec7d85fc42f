import { fill, h, svg } from "./dom.js";
import { clock, count } from "./format.js";
import { bar } from "./widgets.js";

const MIN_SPAN_S = 60;
const MAX_GAP_S = 3; // A line breaks where samples are missing for longer.
const HEIGHT = 100;

/** A scale takes the values, and gives its ticks from the top and each value's share of it. */
export function linear(values) {
  const peak = Math.max(1, ...values);
  const power = 10 ** Math.floor(Math.log10(peak));
  const top = power * [2, 4, 6, 8, 10].find((step) => step * power >= peak);
  return { ticks: [top, top / 2, 0], share: (value) => value / top };
}

/** For latencies, where one stall would flatten all else. It spans an even number of decades. */
export function logarithmic(values) {
  const low = -5;
  const half = Math.max(1, Math.ceil((Math.log10(Math.max(0, ...values)) - low) / 2));
  return {
    ticks: [2, 1, 0].map((step) => Number(`1e${low + step * half}`)),
    share: (value) => Math.max(0, (Math.log10(value) - low) / (2 * half)),
  };
}

/** Lines over time. Each of `lines` is `{ field, label }`, and the first is filled. */
export function timeChart(title, lines, scaleOf, format) {
  const readout = h("div.readout");
  const plot = svg("svg", { preserveAspectRatio: "none", role: "img", "aria-label": title });
  const [scale, times, cursor] = [
    h("div.scale"),
    h("div.times"),
    h("div.cursor", { hidden: true }),
  ];
  let samples = [];
  let [start, span] = [0, MIN_SPAN_S];
  let pointedAt = null; // A share of the width.

  function read() {
    const wanted = start + span * (pointedAt ?? 1);
    const sample = samples.findLast((each) => each.time <= wanted + 0.5);
    // Latency is sampled, so light traffic leaves seconds with none. The line bridges them too.
    const near = samples.filter(({ time }) => time <= wanted + 0.5 && time >= wanted - MAX_GAP_S);
    const value = (field) => {
      const known = near.findLast((each) => each[field] !== null);
      return known ? format(known[field]) : "–";
    };
    cursor.hidden = pointedAt === null;
    cursor.style.left = `${100 * pointedAt}%`;
    fill(
      readout,
      pointedAt !== null && sample && h("span.faint", clock(sample.time)),
      lines.map(({ field, label }, n) => h(`span.key.line${n}`, label, h("b", value(field)))),
    );
  }

  function point(event) {
    const { left, width } = plot.getBoundingClientRect();
    pointedAt = event.type === "pointerleave" ? null : (event.clientX - left) / width;
    read();
  }

  function show(latest) {
    samples = latest;
    const end = samples.at(-1)?.time ?? Date.now() / 1000;
    span = Math.max(MIN_SPAN_S, end - (samples[0]?.time ?? end));
    start = end - span;
    const { ticks, share } = scaleOf(
      samples.flatMap((each) => lines.map(({ field }) => each[field])),
    );
    plot.setAttribute("viewBox", `0 0 ${span} ${HEIGHT}`);
    const draw = ({ field }, n) =>
      runs(samples, field).map((run) => {
        const points = run.map(
          (each) => `${each.time - start},${HEIGHT * (1 - share(each[field]))}`,
        );
        const floor = `V${HEIGHT}H${run[0].time - start}Z`;
        return [
          n === 0 && svg("path.area", { d: `M${points.join("L")}${floor}` }),
          svg(`path.line.line${n}`, { d: `M${points.join("L")}h0` }),
        ];
      });
    fill(plot, lines.map(draw).reverse());
    fill(
      scale,
      ticks.map((value) => h("span", format(value))),
    );
    fill(times, h("span", clock(start)), h("span", clock(end)));
    read();
  }

  const area = h("div.plot", { onpointermove: point, onpointerleave: point }, plot, cursor);
  return { element: h("div.chart", scale, area, times), readout, show };
}

/** The stretches of samples that have a value. */
function runs(samples, field) {
  const found = [];
  for (const sample of samples.filter((each) => each[field] !== null)) {
    const last = found.at(-1);
    if (last && sample.time - last.at(-1).time <= MAX_GAP_S) last.push(sample);
    else found.push([sample]);
  }
  return found;
}

/** Counts by name, largest first. */
export function barChart(counts, limit) {
  const sorted = Object.entries(counts).sort(([, a], [, b]) => b - a);
  const others = sorted.length > limit ? sorted.splice(limit - 1) : [];
  if (others.length) {
    sorted.push([`${others.length} other rules`, others.reduce((sum, [, n]) => sum + n, 0)]);
  }
  const most = Math.max(...sorted.map(([, n]) => n));
  const row = ([name, n]) => h("li", h("span.mono", name), bar(n / most), h("b", count(n)));
  return h("ul.bars", sorted.map(row));
}
