// A replay over time, under the present policy and the proposed one.
const HEIGHT = 236;
const DAY = 86400;
const TIME_LABELS = [[DAY, "{D} {MMM}"], [60, "{HH}:{mm}"], [0.001, "{HH}:{mm}:{ss}"]];
const LINES = [
  { label: "present", stroke: "#8b94a3", fill: "#8b94a333" },
  { label: "proposed", stroke: "#2f7ed8" },
];

const replay = JSON.parse(document.getElementById("series").textContent);
const span = replay.step * replay.in_use[0].length;
const [unit, unitName] = span > 3 * DAY ? [DAY, "day"] : span > 3 * 3600 ? [3600, "hour"] : [60, "minute"];
const elapsed = replay.in_use[0].map((_, index) => (index + 0.5) * replay.step);
const times = elapsed.map((seconds) => (replay.began ? replay.began + seconds : seconds / unit));
const rounded = (_plot, value) => (value == null ? "–" : (Math.round(value * 10) / 10).toLocaleString("en"));

for (const box of document.querySelectorAll("[data-series]")) {
  let plot;
  const size = () => ({ width: box.clientWidth, height: HEIGHT });
  const local = (seconds) => uPlot.tzDate(new Date(seconds * 1000), box.dataset.zone);
  const moment = (_plot, time) => (time ? uPlot.fmtDate("{YYYY}-{MM}-{DD} {HH}:{mm}")(local(time)) : "–");

  const draw = () => {
    plot?.destroy();
    const ink = getComputedStyle(box).color;
    const axis = { stroke: ink, grid: { stroke: "#8884", width: 1 }, ticks: { show: false } };
    const [lines, data] = [[...LINES], [times, ...replay[box.dataset.series]]];
    if (box.dataset.series === "in_use") {
      lines.push({ label: "capacity", stroke: ink, dash: [5, 4], width: 1 });
      data.push(times.map(() => replay.capacity));
    }
    const options = {
      ...size(),
      series: [
        replay.began ? { label: box.dataset.zone, value: moment } : { label: unitName, value: rounded },
        ...lines.map((line) => ({ width: 1.5, points: { show: false }, value: rounded, ...line })),
      ],
      scales: { x: { time: Boolean(replay.began) }, y: { range: (_plot, _min, max) => [0, Math.max(1, max * 1.08)] } },
      axes: [
        { ...axis, space: 60, values: replay.began ? TIME_LABELS : (_plot, ticks) => ticks.map((n) => `${unitName} ${n}`) },
        { ...axis, size: 56 },
      ],
      cursor: { y: false },
      tzDate: local,
    };
    plot = new uPlot(options, data, box);
  };

  new ResizeObserver(() => box.clientWidth && plot?.setSize(size())).observe(box);
  addEventListener("themechange", draw);
  draw();
}
