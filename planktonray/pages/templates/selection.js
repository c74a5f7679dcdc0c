// Selecting images in a gallery, and giving verdicts on them.
(() => {
  const gallery = $("#gallery");
  if (!gallery) return;
  const tiles = $$("figure", gallery), field = $("#naming input"), isBlind = "blind" in gallery.dataset;
  const selected = () => tiles.filter((tile) => tile.classList.contains("selected"));
  const TILE = 80, DRAG = 6, RECENT = 5;
  let anchor = 0, hovered = null, drag = null;

  function select(isChosen) {
    tiles.forEach((tile, at) => tile.classList.toggle("selected", isChosen(tile, at)));
    $("#count").textContent = `${selected().length} selected`;
  }

  function caption(tile) {
    const { verdict, predicted, id } = tile.dataset;
    $("figcaption", tile).textContent = verdict ? `✓ ${verdict}` : predicted;
    tile.title = `${verdict || predicted} ${id}`;
  }

  function showRecent() {
    $("#recent").replaceChildren(
      ...kept("recent").map((name, at) => Object.assign(document.createElement("button"), { textContent: `${at + 1} ${name}`, onclick: () => give(() => name) })),
    );
  }

  // A tile changes only once the server has made its verdict durable.
  async function give(nameOf) {
    const chosen = selected(), named = chosen.filter(nameOf);
    if (!named.length) return say(chosen.length ? "These have no prediction left to confirm. Give them a name." : "Select some images first.");
    const answer = await post("verdicts", { labels: Object.fromEntries(named.map((tile) => [tile.dataset.id, nameOf(tile)])) });
    if (!answer) return false;
    rememberAction(answer);
    for (const tile of named) {
      const name = answer.names[nameOf(tile)];
      tile.dataset.verdict = name === "unclassified" && !isBlind ? "" : name;
      tile.classList.remove("selected");
      caption(tile);
    }
    select((tile) => tile.classList.contains("selected"));
    say(`Saved ${named.length} verdict${named.length > 1 ? "s" : ""}.`);
    if (isBlind && tiles.every((tile) => tile.dataset.verdict)) location.reload();
    return true;
  }

  // Images that no longer fit the choice make the later ones move up.
  $("a[rel=next]")?.addEventListener("click", ({ currentTarget: link }) => {
    const asked = new URLSearchParams(location.search), next = new URL(link.href), name = asked.get("class");
    const gone = tiles.filter(({ dataset: { verdict } }) => verdict && (asked.get("unseen") || (name && verdict !== name)));
    next.searchParams.set("gone", Number(asked.get("gone")) + gone.length);
    link.href = next;
  });

  // A verdict that stands may be finer than the name under which it is shown.
  const confirm = () => give(({ dataset }) => (dataset.verdict || dataset.predicted === "anomaly" ? "" : dataset.predicted));
  const keys = {
    a: () => select(() => true),
    escape: () => select(() => false),
    c: () => isBlind || confirm(),
    n: () => field.focus(),
    x: () => give(() => "unclassified"),
    u: undo,
    o: () => (hovered ?? selected()[0]) && openImage((hovered ?? selected()[0]).dataset.id),
    arrowright: () => $("a[rel=next]")?.click(),
    arrowleft: () => $("a[rel=prev]")?.click(),
  };
  for (const [id, key] of Object.entries({ all: "a", none: "escape", confirm: "c", unknown: "x" })) $(`#${id}`)?.addEventListener("click", keys[key]);

  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") field.blur();
    if (event.target.matches("input:not([type=range], [type=checkbox]), textarea, select") || $("#detail").open) return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const recent = kept("recent")[event.key - 1], act = recent ? () => give(() => recent) : keys[event.key.toLowerCase()];
    if (!act) return;
    event.preventDefault();
    act();
  });

  // Tab completes a name.
  field.addEventListener("keydown", (event) => {
    const typed = field.value.toLowerCase(), names = $$("#names option").map((option) => option.value);
    const match = typed && (names.find((name) => name.toLowerCase().startsWith(typed)) ?? names.find((name) => name.toLowerCase().includes(typed)));
    if (event.key !== "Tab" || !match || match === field.value) return;
    event.preventDefault();
    field.value = match;
  });

  $("#naming").addEventListener("submit", async (event) => {
    event.preventDefault();
    const name = field.value.trim(), recent = kept("recent");
    if (!(await give(() => name))) return;
    // A name keeps its key for as long as it is among the recent ones.
    if (!recent.includes(name)) keep("recent", recent.length < RECENT ? [...recent, name] : [...recent.slice(0, -1), name]);
    if (!$$("#names option").some((option) => option.value === name)) $("#names").append(new Option("", name));
    field.value = "";
    field.blur();
    showRecent();
  });

  gallery.addEventListener("pointerover", (event) => (hovered = event.target.closest("figure")));
  gallery.addEventListener("pointerleave", () => (hovered = null));
  gallery.addEventListener("dblclick", (event) => event.target.closest("figure") && openImage(event.target.closest("figure").dataset.id));
  gallery.addEventListener("click", (event) => {
    const tile = event.target.closest("figure"), at = tiles.indexOf(tile);
    if (!tile || drag?.band) return;
    if (event.target.matches(".open")) return openImage(tile.dataset.id);
    const inRange = (other) => event.shiftKey && other >= Math.min(anchor, at) && other <= Math.max(anchor, at);
    select((one, other) => inRange(other) || one.classList.contains("selected") !== (one === tile));
    anchor = at;
  });

  gallery.addEventListener("pointerdown", (event) => {
    drag = event.pointerType === "mouse" && !event.button ? { x: event.pageX, y: event.pageY, before: new Set(selected()), down: true } : null;
  });
  addEventListener("pointermove", (event) => {
    if (!drag?.down || (!drag.band && Math.hypot(event.pageX - drag.x, event.pageY - drag.y) < DRAG)) return;
    drag.band ??= document.body.appendChild(Object.assign(document.createElement("div"), { id: "band" }));
    const [left, top] = [Math.min(drag.x, event.pageX), Math.min(drag.y, event.pageY)];
    drag.band.style.cssText = `left: ${left}px; top: ${top}px; width: ${Math.abs(event.pageX - drag.x)}px; height: ${Math.abs(event.pageY - drag.y)}px`;
    const band = drag.band.getBoundingClientRect();
    const inside = new Set(tiles.filter((tile) => {
      const box = tile.getBoundingClientRect();
      return box.left < band.right && band.left < box.right && box.top < band.bottom && band.top < box.bottom;
    }));
    select((tile) => inside.has(tile) || drag.before.has(tile));
  });
  addEventListener("pointerup", () => {
    drag?.band?.remove();
    if (drag) drag.down = false;
  });

  function zoom() {
    if (!gallery.dataset.zoom) fitSheet(gallery, innerWidth < 700 ? 0.7 * TILE : TILE);
    gallery.style.setProperty("--zoom", gallery.dataset.zoom * 2 ** $("#zoom").value);
  }
  $("#zoom").value = kept("zoom")[0] ?? 0;
  $("#zoom").addEventListener("input", (event) => (keep("zoom", [event.target.value]), zoom()));
  addEventListener("pictures", zoom);
  tiles.forEach(caption);
  showRecent();
})();
