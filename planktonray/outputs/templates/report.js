const save = document.getElementById("save"), groups = [...document.querySelectorAll(".group")];
const nameOf = (group) => group.querySelector("input[type=text]");
const boxes = (group) => [...group.querySelectorAll("input[type=checkbox]")];
const keyOf = (group) => `planktonray ${document.body.dataset.store} ${group.dataset.key}`;
let unsaved = false;

// Image id to name. An image that two named groups give different names is left out.
function labels() {
  const named = new Map(), disputed = new Set();
  for (const group of groups) {
    const name = nameOf(group).value.trim();
    if (!name) continue;
    for (const box of boxes(group).filter((one) => one.checked)) {
      if ((named.get(box.value) ?? name).toLowerCase() !== name.toLowerCase()) disputed.add(box.value);
      named.set(box.value, name);
    }
  }
  for (const id of disputed) named.delete(id);
  return { named, disputed: disputed.size };
}

function refresh() {
  const { named, disputed } = labels();
  save.disabled = !named.size;
  save.textContent = named.size ? `Save ${named.size} labels as CSV` : "Name a group to save labels";
  if (disputed) save.textContent += ` (${disputed} with two names left out)`;
}

// The browser keeps names and ticks. Where it refuses to, leaving the page asks first.
document.addEventListener("input", (event) => {
  const group = event.target.closest(".group");
  if (!group) return;
  const unticked = boxes(group).filter((box) => !box.checked).map((box) => box.value);
  try {
    localStorage.setItem(keyOf(group), JSON.stringify({ name: nameOf(group).value, unticked }));
  } catch {
    unsaved = true;
  }
  refresh();
});
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
addEventListener("pageshow", () => {
  try {
    for (const group of groups) {
      const { name, unticked } = JSON.parse(localStorage.getItem(keyOf(group))) ?? { name: "", unticked: [] };
      nameOf(group).value = name;
      for (const box of boxes(group)) box.checked = !unticked.includes(box.value);
    }
  } catch {
    // nothing was kept
  }
  refresh();
});

// The apostrophe keeps a spreadsheet from running a name as a formula. `label` removes it.
const cell = (text) => `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;

save.addEventListener("click", () => {
  const lines = [...labels().named].map((pair) => pair.map(cell).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeffimage_id,label\r\n${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
  link.download = "labels.csv";
  link.click();
  unsaved = false;
});
