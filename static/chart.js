// Use over time, stacked by model. The element survives the live region's swaps and fetches its own figures.
const COLOURS = ["#2f7ed8", "#f08c2e", "#2fa968", "#a45bd6", "#e0528c", "#19aeb8", "#c9a912", "#6c6ff0"];
const REFRESH_MS = 15000;
const HEIGHT = 236;
const TIME_LABELS = [[86400, "{D} {MMM}"], [60, "{HH}:{mm}"], [0.001, "{HH}:{mm}:{ss}"]]; // by seconds between ticks

const box = document.getElementById("chart");
const zone = box.dataset.zone;
let plot, history;

const size = () => ({ width: box.clientWidth, height: HEIGHT });
const local = (seconds) => uPlot.tzDate(new Date(seconds * 1000), zone);
const moment = (seconds) => uPlot.fmtDate("{YYYY}-{MM}-{DD} {HH}:{mm}")(local(seconds));
const gpus = (value) => (value == null ? "–" : String(Math.round(value * 10) / 10));

function draw() {
  if (!history) return;
  plot?.destroy();
  const style = getComputedStyle(box);
  const models = Object.entries(history.used);
  let level = history.times.map(() => 0);
  const stacked = models.map(([, values]) => (level = level.map((sum, index) => sum + values[index])));
  const series = models.map(([label, values], index) => ({
    label,
    stroke: COLOURS[index % COLOURS.length],
    fill: COLOURS[index % COLOURS.length] + "55",
    width: 1.5,
    points: { show: false },
    value: (_plot, _sum, _series, at) => gpus(values[at ?? values.length - 1]),
  }));
  if (history.capacity) {
    stacked.push(history.capacity);
    const value = (_plot, _sum, _series, at) => gpus(history.capacity.at(at ?? -1));
    series.push({ label: "capacity", stroke: style.color, dash: [5, 4], width: 1, points: { show: false }, value });
  }
  const axis = { stroke: style.color, grid: { stroke: "#8884", width: 1 }, ticks: { show: false } };
  const options = {
    ...size(),
    series: [{ label: zone, value: (_plot, time) => (time ? moment(time) : "now") }, ...series],
    bands: models.slice(1).map((_, index) => ({ series: [index + 2, index + 1] })),
    scales: { y: { range: (_plot, _min, max) => [0, Math.max(1, (max ?? 0) * 1.08)] } },
    axes: [{ ...axis, space: 80, values: TIME_LABELS }, { ...axis, size: 44 }],
    cursor: { drag: { x: false }, y: false },
    tzDate: local,
  };
  plot = new uPlot(options, [history.times, ...stacked], box);
}

async function load() {
  if (history && (document.hidden || box.matches(":hover"))) return;
  const reply = await fetch(box.dataset.source, { redirect: "manual" }).catch(() => null);
  if (!reply?.ok) return; // the live region tells the reader
  history = await reply.json();
  draw();
}

new ResizeObserver(() => box.clientWidth && plot?.setSize(size())).observe(box);
addEventListener("themechange", draw);
setInterval(load, REFRESH_MS);
load();
