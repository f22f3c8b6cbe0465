const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [adapter, level, show, panel] = ["adapter", "level", "show", "panel"].map(byId);
const rows = all("tr[data-case]");

function filter() {
  const isLeftOut = (column) => adapter.value !== "" && Number(adapter.value) !== column;
  const hideOthers = (parts) => parts.filter((part, column) => !(part.hidden = isLeftOut(column)));
  hideOthers(all("thead th").slice(1));
  document.body.classList.toggle("single", hideOthers(all(".summary")).length === 1);
  for (const row of rows) {
    const cells = hideOthers([...row.cells].slice(1));
    const hasFailure = cells.some(({ dataset }) => dataset.failure && show.value.includes(dataset.failure));
    row.hidden = (level.value && level.value !== row.dataset.level) || (show.value && !hasFailure);
  }
  for (const group of all("tbody")) group.hidden = !group.querySelector("[data-case]:not([hidden])");
  byId("shown").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} cases`;
}

async function copy(text, button) {
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard, but may fill a copy of its own.
    document.oncopy = (event) => (event.clipboardData.setData("text/plain", text), false);
    button.textContent = document.execCommand("copy") ? "Copied" : "Cannot copy";
    document.oncopy = null;
  }
  setTimeout(() => (button.textContent = label), 1500);
}

function openPanel(cell) {
  const row = cell.parentElement;
  const [about, ...material] = row.cells[0].querySelector("template").content.cloneNode(true).children;
  const result = cell.dataset.adapter ? [...cell.querySelector("template").content.cloneNode(true).children] : [];
  const parts = [...result.slice(0, 1), about, ...result.slice(1), ...material];
  const title = [row.dataset.case, cell.dataset.adapter].filter(Boolean).join(" · ");
  const texts = parts.map((part) => [...part.children].map((child) => child.textContent));
  parts.forEach((part, at) => {
    const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
    button.onclick = () => copy(texts[at][1], button);
    part.firstChild.after(button);
  });
  byId("title").textContent = title;
  byId("parts").replaceChildren(...parts);
  byId("copy-all").onclick = ({ target }) =>
    copy([title, ...texts.map((lines) => lines.join("\n"))].join("\n\n"), target);
  panel.showModal();
  byId("parts").scrollTop = 0;
}

byId("filters").onchange = filter;
byId("scroller").onclick = ({ target }) => target.closest("button") && openPanel(target.closest("th, td"));
byId("close").onclick = () => panel.close();
panel.onmousedown = ({ target }) => target === panel && panel.close(); // Only the backdrop is the dialog itself.

// Open on what fails the run, if anything does.
if (document.querySelector('[data-level="required"] [data-failure="new"]')) {
  level.value = "required";
  show.value = "new";
}
filter();
