// What the buttons in the header open: the lists of blocks, findings and rules, and the whole body.

const byId = (id) => document.getElementById(id);
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", "", part) : part));
const findingText = ({ code, detail }) => [element("code", "", code), " ", visible(detail)];

function setUpMenus({ blocks, steps, rules, printed, title, ending }, goTo) {
  const placeOf = (at) => (steps[at].isEvent ? `event ${(at + 1).toLocaleString("en")}` : "the end");

  // A list may have thousands of entries, so it is made when it is first opened.
  function list(id, button, noun, items, entryOf) {
    Object.assign(byId(button), { textContent: count(items.length, noun), hidden: !items.length });
    const fill = () => {
      for (const [at, tone, ...label] of items.map(entryOf)) {
        const entry = element("button", tone, element("span", "", ...label), element("span", "quiet", placeOf(at)));
        entry.onclick = () => (byId(id).hidePopover(), goTo(at));
        byId(id).lastElementChild.append(element("li", "", entry));
      }
    };
    byId(id).addEventListener("beforetoggle", fill, { once: true });
  }

  const findings = steps.flatMap((step, at) => step.findings.map((found) => [at, found]));
  list("blocks", "blocks-button", "block", blocks, (one) => [one.first, toneOfBlock(one), labelOf(one)]);
  list("all-findings", "findings-button", "finding", findings, ([at, one]) => [at, toneOf([one]), ...findingText(one)]);
  byId("about").lastElementChild.append(...rules.map((rule) => element("li", "", ...withCode(rule))));

  const isWhole = ending === "complete";
  const tone = !isWhole ? "fault" : findings.length ? "deviation" : "complete";
  byId("ending").textContent = isWhole && findings.length ? "complete, with findings" : ending;
  byId("ending").classList.add(tone);
  byId("ending").onclick = () => goTo(steps.length - 1);
  byId("findings-button").classList.add(tone);

  // Both give the body at the end of the stream, whatever the step.
  const label = isWhole ? "Copy body" : "Copy what arrived";
  const hint = `All that \`accumulator fold${isWhole ? "" : " --partial"}\` prints`;
  for (const id of ["copy", "download"]) Object.assign(byId(id), { hidden: printed === null, title: hint });
  byId("copy").textContent = label;
  byId("copy").onclick = () => {
    byId("copy").textContent = copyText(printed) ? "Copied" : "Could not copy";
    setTimeout(() => (byId("copy").textContent = label), 1500);
  };
  byId("download").onclick = () => {
    const href = URL.createObjectURL(new Blob([printed], { type: "application/json" }));
    const download = `${title.replace(/\.\w+$/, "")}${isWhole ? "" : ".partial"}.json`;
    Object.assign(element("a", ""), { href, download }).click();
  };
}

// `navigator.clipboard` is missing from a page that is served without TLS.
function copyText(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  removeEventListener("copy", supply);
  return isCopied;
}
