// The CPU and memory of the open work, from the moment that it was opened.

/** About three minutes, at the usual pace of polling. */
const MAX_USAGE_SAMPLES = 120;
const MIN_SAMPLE_INTERVAL = 1000;
/** The top of the CPU chart is at least this many percent, so that an idle process looks idle. */
const MIN_CPU_SCALE = 25;
const CHART_SIZE = { width: 100, height: 24 };

class UsageChart {
  /** @type {{time: number, cpu: number, memory: number}[]} */
  #samples = [];

  /** @param {Work} work @param {number} time */
  record({ cpuPercent, memoryBytes }, time) {
    if (cpuPercent === undefined || memoryBytes === undefined) return;
    if (time - (this.#samples.at(-1)?.time ?? 0) < MIN_SAMPLE_INTERVAL) return;
    this.#samples = [...this.#samples, { time, cpu: cpuPercent, memory: memoryBytes }].slice(-MAX_USAGE_SAMPLES);
  }

  render() {
    if (this.#samples.length === 0) return undefined;
    const cpu = this.#samples.map((sample) => sample.cpu);
    const memory = this.#samples.map((sample) => sample.memory);
    return h(
      "div.charts",
      { key: "charts" },
      renderChart("CPU", cpu, Math.max(MIN_CPU_SCALE, ...cpu), (percent) => `${Math.round(percent)}%`),
      renderChart("Memory", memory, 1.25 * Math.max(1, ...memory), formatBytes),
    );
  }
}

/** @param {string} label @param {number[]} values @param {number} top @param {(value: number) => string} format */
function renderChart(label, values, top, format) {
  const { width, height } = CHART_SIZE;
  // A single sample is drawn as a level line.
  const series = values.length > 1 ? values : [...values, ...values];
  const step = width / (series.length - 1);
  const points = series.map((value, index) => `${step * index},${height - 1 - ((height - 2) * value) / top}`);
  const line = `M${points.join(" ")}`;
  const summary = `${label}, at most ${format(Math.max(...values))} while watched`;
  return h(
    "figure.chart",
    { title: summary },
    h("figcaption", {}, h("span.muted", {}, label), h("strong", {}, format(values.at(-1) ?? 0))),
    h(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": summary },
      h("path.area", { d: `${line} V${height} H0 Z` }),
      h("path.curve", { d: line }),
    ),
  );
}
