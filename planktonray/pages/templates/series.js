for (const element of $$(".chart")) {
  const chart = chartOf(element), { kind, only } = element.parentElement.dataset;
  drawChart(element, chart, only, (key, since, until) => {
    const what = key ? { [kind]: kind === "group" ? key.replace("group ", "") : key } : {};
    location.href = `/images?${new URLSearchParams({ ...what, site: chart.site ?? "", since, until })}`;
  });
}
