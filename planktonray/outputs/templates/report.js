const save = document.getElementById("save");

// Image id to name. An image that two named groups give different names is left out.
function labels() {
  const named = new Map(), disputed = new Set();
  for (const group of document.querySelectorAll(".group")) {
    const name = group.querySelector("input[type=text]").value.trim();
    if (!name) continue;
    for (const box of group.querySelectorAll("input:checked")) {
      if ((named.get(box.value) ?? name).toLowerCase() !== name.toLowerCase()) disputed.add(box.value);
      named.set(box.value, name);
    }
  }
  for (const id of disputed) named.delete(id);
  return { named, disputed: disputed.size };
}

// The apostrophe keeps a spreadsheet from running a name as a formula. `label` removes it.
const cell = (text) => `"${text.replace(/^[=+\-@]/, "'$&").replaceAll('"', '""')}"`;

document.addEventListener("input", (event) => {
  if (event.target.type === "checkbox") {
    // One image can be shown under several episodes.
    for (const box of document.querySelectorAll("input[type=checkbox]")) {
      if (box.value === event.target.value) box.checked = event.target.checked;
    }
  }
  const { named, disputed } = labels();
  save.disabled = !named.size;
  save.textContent = named.size ? `Save ${named.size} labels as CSV` : "Name a group to save labels";
  if (disputed) save.textContent += ` (${disputed} with two names left out)`;
});

save.addEventListener("click", () => {
  const lines = [...labels().named].map((pair) => pair.map(cell).join(","));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`\ufeffimage_id,label\r\n${lines.join("\r\n")}\r\n`], { type: "text/csv" }));
  link.download = "labels.csv";
  link.click();
});
