// What every page has: requests, pictures, the enlarged image, forms, undo and the running job.
const $ = (selector, within = document) => within.querySelector(selector);
const $$ = (selector, within = document) => [...within.querySelectorAll(selector)];
const PICTURES_AT_ONCE = 100, STRIP_HEIGHT = 110;

function say(text, bad = false) {
  const message = $("#message");
  Object.assign(message, { textContent: text, hidden: false, className: bad ? "bad" : "" });
  clearTimeout(say.timer);
  if (!bad) say.timer = setTimeout(() => (message.hidden = true), 3000);
}

// Gives the answer, or says why there is none and gives null.
async function post(name, body) {
  try {
    const reply = await fetch(`/api/${name}`, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
    const answer = await reply.json();
    if (reply.ok) return answer;
    say(answer.error, true);
  } catch {
    say(`The server does not answer.${name === "pictures" ? "" : " That was not saved."}`, true);
  }
  return null;
}

// The images of one sheet share a scale, which is chosen so that most of them fit.
function fitSheet(sheet, height) {
  const sides = $$("img[data-side]", sheet).map((image) => +image.dataset.side).sort((a, b) => a - b);
  const zoom = Math.min(1.5, height / (sides[Math.floor(0.75 * sides.length)] ?? height));
  sheet.dataset.zoom = zoom;
  sheet.style.setProperty("--zoom", zoom);
}

async function loadPictures(within) {
  const images = $$("img[data-id]", within), batches = [];
  for (let at = 0; at < images.length; at += PICTURES_AT_ONCE) batches.push(images.slice(at, at + PICTURES_AT_ONCE));
  for (const batch of batches) {
    const answer = await post("pictures", { ids: batch.map((image) => image.dataset.id) });
    for (const image of batch) {
      const picture = answer?.pictures[image.dataset.id];
      if (!picture) continue;
      image.src = picture.url;
      image.dataset.side = Math.sqrt(picture.width * picture.height);
      image.style.cssText = `--width: ${picture.width}; --shape: ${picture.width} / ${picture.height}`;
    }
    if (answer?.fault) say(`Some images cannot be read: ${answer.fault}`, true);
    for (const sheet of $$(".strip", within)) fitSheet(sheet, innerWidth < 700 ? 0.6 * STRIP_HEIGHT : 0.8 * STRIP_HEIGHT);
    dispatchEvent(new Event("pictures"));
  }
}

async function showPart(element, address) {
  const reply = await fetch(address).catch(() => null);
  if (!reply) return say("The server does not answer.", true);
  const part = new DOMParser().parseFromString(await reply.text(), "text/html");
  element.replaceChildren(...(reply.ok ? part.body.childNodes : $$("#error", part)));
  loadPictures(element);
}

async function openImage(id) {
  const dialog = $("#detail"), query = new URLSearchParams({ id });
  await showPart($("div", dialog), `/image?${query}${$("[data-blind]") ? "&blind" : ""}`);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
  if ($("#alike")) showPart($("#alike"), `/look-alikes?${query}`);
}

// The tab remembers its actions, so that undo outlasts a reload and a restart of the server.
const kept = (name) => JSON.parse(sessionStorage.getItem(name) ?? "[]");
const keep = (name, values) => sessionStorage.setItem(name, JSON.stringify(values));
const rememberAction = (answer) => keep("actions", [...kept("actions"), answer.action]);

async function undo() {
  const actions = kept("actions");
  if (!actions.length) return say("There is nothing to undo.");
  if (!(await post("undo", { action: actions.at(-1) }))) return;
  keep("actions", actions.slice(0, -1));
  location.reload();
}

async function followJob() {
  const panel = $("#job"), job = await fetch("/api/job").then((reply) => reply.json()).catch(() => null);
  if (!job) return say("The server does not answer.", true);
  // A reload would lose a selection, or a name that is being typed.
  if (job.state === "done" && !$("#gallery") && !(document.activeElement.matches("input") && document.activeElement.value)) return location.reload();
  Object.assign(panel, { hidden: false }).dataset.state = job.state;
  $("h3", panel).textContent = job.title + { running: "…", done: ": done", failed: " failed" }[job.state];
  $("pre", panel).textContent = job.lines.slice(job.state === "failed" ? -12 : -3).join("\n");
  const bar = Object.assign($("progress", panel), { hidden: job.state !== "running" });
  job.share === null ? bar.removeAttribute("value") : (bar.value = job.share);
  if (job.state === "running") setTimeout(followJob, 500);
}

const afterPost = {
  name(form, answer) {
    rememberAction(answer);
    $(".saved", form).hidden = false;
    $("#names").append(new Option("", answer.name));
    say(`Saved: ${answer.images} of its images are labelled ${answer.name}.`);
    const fields = $$("form[data-post=name] input[list]"), own = fields.indexOf($("input[list]", form));
    if (document.activeElement === fields[own]) fields[own + 1]?.focus();
  },
  note: () => location.reload(),
  job() {
    scrollTo(0, 0);
    followJob();
  },
};

document.addEventListener("submit", async (event) => {
  const form = event.target, name = form.dataset.post;
  if (!name) return;
  event.preventDefault();
  const answer = await post(name, Object.fromEntries(new FormData(form, event.submitter)));
  if (answer) afterPost[name](form, answer);
});
document.addEventListener("input", (event) => event.target.form?.querySelector(".saved")?.setAttribute("hidden", ""));
document.addEventListener("change", (event) => event.target.closest("[data-at-once]") && event.target.form.submit());
document.addEventListener("click", (event) => {
  if (event.target.matches(".strip img")) openImage(event.target.dataset.id);
  if (event.target.matches("#undo")) undo();
  if (event.target.matches("#message")) event.target.hidden = true;
});
addEventListener("pageshow", (event) => event.persisted && location.reload());

loadPictures($("main"));
if ($("#job").dataset.state === "running") followJob();
