for (const element of document.querySelectorAll("section > .chart")) drawChart(element, chartOf(element));

for (const each of document.querySelectorAll(".each")) {
  const element = each.querySelector(".chart"), choice = each.querySelector("select"), chart = chartOf(element);
  const draw = () => each.open && drawChart(element, chart, choice.value);
  each.addEventListener("toggle", draw);
  choice.addEventListener("change", draw);
}

// Paper has no room for a closed section or a screen-wide chart.
let closed = [];
const fit = (width) => document.querySelectorAll(".js-plotly-plot").forEach((chart) => Plotly.relayout(chart, { width, autosize: !width }));
addEventListener("beforeprint", () => {
  closed = [...document.querySelectorAll("details:not([open])")];
  closed.forEach((one) => (one.open = true));
  fit(660);
});
addEventListener("afterprint", () => {
  closed.forEach((one) => (one.open = false));
  fit(null);
});
