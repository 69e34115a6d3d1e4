// Items a second over the time at work, from samples of how many had ended.

import { html, svg } from "./dom.js";
import { duration, empty, number } from "./widgets.js";

const WIDTH = 1000;
const HEIGHT = 100;
const SMOOTHED_OVER_SECONDS = 1.4;

export function drawChart(samples) {
  const spans = spansOf(samples);
  if (!spans.length) return [html("h2", {}, "Throughput"), empty("It was not measured.")];
  const seconds = Math.max(spans.at(-1).to, 0.001);
  const mean = spans.reduce((sum, span) => sum + span.rate * (span.to - span.from), 0) / seconds;
  const top = roundedUp(Math.max(...spans.map((span) => span.rate)) || 1);
  const labels = (kind, texts) => html("div", { class: kind }, texts.map((text) => html("span", {}, text)));
  const compact = (rate) => rate.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
  return [
    html("h2", {}, "Throughput", html("small", {}, `${number(mean)} items a second on average`)),
    html(
      "div",
      { class: "plot" },
      labels("rates", [top, top / 2, 0].map(compact)),
      plot(spans, (time) => (time / seconds) * WIDTH, (rate) => HEIGHT - (rate / top) * HEIGHT),
      labels("times", ["0", duration(seconds / 2), duration(seconds)]),
    ),
  ];
}

function spansOf(samples) {
  const spaced = spacedOut(samples);
  return spaced.slice(1).map(([time, ended], at) => {
    const [before, endedBefore] = spaced[at];
    const rate = Math.max(ended - endedBefore, 0) / Math.max(time - before, 0.001);
    return { from: before - spaced[0][0], to: time - spaced[0][0], rate };
  });
}

/** Items end in bursts, which close samples would show as noise. */
function spacedOut(samples) {
  if (samples.length < 3) return samples;
  const last = samples.at(-1);
  const gap = Math.min(SMOOTHED_OVER_SECONDS, (last[0] - samples[0][0]) / 10);
  const spaced = [samples[0]];
  for (const sample of samples.slice(1, -1)) {
    if (sample[0] - spaced.at(-1)[0] >= gap && last[0] - sample[0] >= gap / 2) spaced.push(sample);
  }
  return [...spaced, last];
}

function roundedUp(rate) {
  const unit = 10 ** Math.floor(Math.log10(rate));
  return unit * [1, 1.5, 2, 3, 4, 6, 8, 10].find((factor) => unit * factor >= rate * 0.999);
}

function plot(spans, x, y) {
  const points = spans.map(({ from, to, rate }) => `${x(from)},${y(rate)} ${x(to)},${y(rate)}`).join(" ");
  const column = (span) =>
    svg(
      "rect",
      { x: x(span.from), width: x(span.to) - x(span.from), height: HEIGHT },
      svg("title", {}, `${number(span.rate)} a second at ${duration(span.to)}`),
    );
  return svg(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": "Items a second over time" },
    [0, HEIGHT / 2, HEIGHT].map((level) => svg("line", { x2: WIDTH, y1: level, y2: level })),
    svg("polygon", { points: `0,${HEIGHT} ${points} ${WIDTH},${HEIGHT}` }),
    svg("polyline", { points }),
    spans.map(column),
  );
}
