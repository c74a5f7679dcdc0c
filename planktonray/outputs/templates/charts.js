// Draws what charts.py describes.
const DAY = 86400000;
const LOW_VOLUME = 0.2; // of the median point's

// Plotly reads tags in text.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const median = (values) => [...values].sort((a, b) => a - b)[Math.floor(values.length / 2)];
const noon = (day) => Date.parse(day) + DAY / 2;
const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

// Half the width of the narrowest stretch. A single day among years would be less than a pixel.
const reach = (chart) => Math.max((chart.step * DAY) / 2, (Date.parse(chart.span[1]) - Date.parse(chart.span[0])) / 200);

// The points to draw, each with the number of its day. A stretch gets a width, so that a lone day shows, and then a break.
function stretches(chart) {
  const times = chart.days.map((day) => Date.parse(day) + (chart.step * DAY) / 2);
  const longest = Math.min(75 * DAY, 2.5 * median(times.slice(1).map((time, at) => time - times[at])));
  const half = (gap) => Math.max((chart.step * DAY) / 2, Math.min(reach(chart), gap / 3 || Infinity)), points = [];
  times.forEach((time, at) => {
    const before = time - times[at - 1], after = times[at + 1] - time;
    if (!(before <= longest)) points.push({ time: time - half(before) }, { time: time - half(before), at, edge: true });
    points.push({ time, at });
    if (!(after <= longest)) points.push({ time: time + half(after), at, edge: true }, { time: time + half(after) });
  });
  return points;
}

// A point from very little water may lie far above the rest. It is marked, and does not set the scale.
function scale(chart, lines) {
  const least = LOW_VOLUME * median(chart.ml.filter(Boolean));
  const totals = chart.days.map((_, at) => lines.reduce((sum, line) => sum + line.values[at], 0));
  const top = 1.15 * totals.reduce((most, total, at) => (chart.ml[at] && chart.ml[at] < least ? most : Math.max(most, total)), 0);
  return { top, beyond: top ? totals.flatMap((total, at) => (total > top ? [{ at, total }] : [])) : [] };
}

function lineTrace(chart, line, points, shown) {
  const stack = { stackgroup: "all", fillcolor: line.colour, mode: "none" };
  return {
    name: plain(line.name),
    x: points.map((point) => point.time),
    y: points.map((point) => line.values[point.at] ?? (chart.stacked ? 0 : null)),
    customdata: points.map((point) => (point.at === undefined ? null : { key: line.key, at: point.at })),
    text: points.map((point) => (point.at === undefined ? "" : shown(line.values[point.at]))),
    hovertemplate: "%{text}",
    hoveron: "points",
    line: { color: line.colour, width: 1.4 },
    ...(chart.stacked ? stack : { mode: "lines" }),
  };
}

function intervalTrace(one) {
  const [starts, ends] = [noon(one.starts), noon(one.ends)];
  return {
    name: one.audit_id,
    x: [(starts + ends) / 2],
    y: [one.per_ml],
    error_x: { array: [(ends - starts + DAY) / 2], width: 0, color: "#111827" },
    error_y: { array: [one.per_ml_high - one.per_ml], arrayminus: [one.per_ml - one.per_ml_low], color: "#111827" },
    hovertemplate: `${digits.format(one.per_ml)} (95%: ${digits.format(one.per_ml_low)} to ${digits.format(one.per_ml_high)})`,
    mode: "markers",
    marker: { color: "#111827" },
  };
}

function legend(element, entries) {
  if (!element.nextElementSibling?.matches(".legend")) element.insertAdjacentHTML("afterend", '<p class="legend"></p>');
  element.nextElementSibling.replaceChildren(
    ...[...new Map(entries)].map(([name, colour]) => {
      const entry = document.createElement("span");
      entry.appendChild(document.createElement("i")).style.background = colour;
      entry.append(name);
      return entry;
    }),
  );
}

// `only` names the one line to draw. `open` is given the class, or none, and the day of a point that is clicked.
async function drawChart(element, chart, only, open) {
  const lines = chart.lines.filter((line) => !only || line.key === only);
  const episodes = chart.episodes.filter((one) => !only || !one.class || one.class === only);
  const intervals = (chart.intervals ?? []).filter((one) => lines.some((line) => line.key === one.class));
  const shown = (value) => (chart.percent ? `${digits.format(100 * value)}%` : digits.format(value));
  const points = stretches(chart), { top, beyond } = scale(chart, lines);
  const marks = {
    name: "Episode",
    x: episodes.map((one) => (noon(one.starts) + noon(one.ends)) / 2),
    y: episodes.map(() => 0.97),
    text: episodes.map((one) => `${one.title}: ${plain(one.summary).replace(/(.{45}\S*) /g, "$1<br>")}`),
    hovertemplate: "%{text}<extra></extra>",
    yaxis: "y2",
    mode: "markers",
    marker: { symbol: "diamond", size: 9, color: episodes.map((one) => one.colour) },
  };
  const cut = {
    x: beyond.map(({ at }) => Date.parse(chart.days[at]) + (chart.step * DAY) / 2),
    y: beyond.map(() => 0.9),
    text: beyond.map(({ at, total }) => `${shown(total)}, from only ${digits.format(chart.ml[at])} mL`),
    hovertemplate: "%{text}<extra></extra>",
    yaxis: "y2",
    mode: "markers",
    marker: { symbol: "triangle-up-open", size: 9, color: "#111827" },
  };
  const highest = Math.max(top, ...intervals.map((one) => 1.1 * one.per_ml_high));
  const ends = [...chart.span, ...episodes.map((one) => one.ends)].map(noon); // a silence lies after the last sample
  const range = [noon(chart.span[0]) - 2 * reach(chart), Math.max(...ends) + 2 * reach(chart)];
  const layout = {
    margin: { l: 10, r: 8, t: 8, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12 },
    showlegend: false,
    hovermode: "x unified",
    hoverdistance: 100,
    hoverlabel: { namelength: 30 },
    xaxis: { type: "date", range, hoverformat: "%Y-%m-%d", automargin: true, showgrid: false, linecolor: "#9ca3af" },
    yaxis: {
      title: { text: chart.unit },
      range: [0, highest || 1],
      exponentformat: "none",
      tickformat: chart.percent ? ".2~%" : ",~f",
      automargin: true,
    },
    yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
    shapes: episodes.map((one) => ({
      x0: Date.parse(one.starts), x1: Date.parse(one.ends) + DAY, yref: "paper", y0: 0, y1: 1,
      fillcolor: one.colour, opacity: 0.13, line: { width: 0 },
    })),
  };
  const traces = [...lines.map((line) => lineTrace(chart, line, points, shown)), ...intervals.map(intervalTrace), marks, cut];
  const buttons = [["zoomIn2d", "zoomOut2d", "resetScale2d"]];
  await Plotly.newPlot(element, traces, layout, { responsive: true, displaylogo: false, modeBarButtons: buttons });
  legend(element, [...lines.map((line) => [line.name, line.colour]), ...episodes.map((one) => [`${one.title} alert`, one.colour])]);
  element.on("plotly_click", (click) => {
    const hits = click.points.filter((point) => point.customdata).sort((a, b) => a.curveNumber - b.curveNumber);
    if (!open || !hits.length) return;
    // In a stack, the layer under the pointer is meant.
    const axis = hits[0].yaxis, height = axis.p2d(click.event.clientY - element.getBoundingClientRect().top - axis._offset);
    let below = 0;
    const { key, at } = (hits.find((point) => (below += point.y) >= height) ?? hits.at(-1)).customdata;
    open(key, chart.days[at], new Date(Date.parse(chart.days[at]) + (chart.step - 1) * DAY).toISOString().slice(0, 10));
  });
}

const chartOf = (element) => JSON.parse(element.previousElementSibling.textContent);
