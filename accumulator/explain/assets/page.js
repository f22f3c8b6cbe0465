// Shows one step of the trace at a time, and moves between them.

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const trace = await unpack(byId("data").textContent);
const { steps, blocks, keys } = trace;
for (const change of steps.flatMap((step) => [...step.changes, ...step.previewChanges])) {
  change[1] = change[1].map((at) => (Array.isArray(at) ? keys[at[0]] : at)); // Each key came once.
}
const lastStep = steps.length - 1;
const eventCount = steps.filter((step) => step.isEvent).length;
const body = new Playback((at) => steps[at].changes);
const timeline = new Timeline(byId("timeline"), trace, jumpTo);
let current = 0;
let call; // The latest call to be shown: its number and its preview.
let timer;

// Showing

function show(at) {
  current = Math.max(0, Math.min(lastStep, at));
  const step = steps[current];
  byId("slider").value = current;
  byId("number").value = step.isEvent ? current + 1 : "";
  showInAddress();
  timeline.show(current, step.block);
  showExplanation(step);
  showEvent(step);
  showCall(step);
  showBody(step);
  for (const id of ["body", "buffer", "preview", "wire"]) revealChange(byId(id));
}

// Browsers refuse more than about a hundred changes of the address in ten seconds.
let recentAddresses = 0;
let addressTimer;
function showInAddress() {
  const write = () => {
    history.replaceState(null, "", `#${current + 1}`);
    recentAddresses++;
    setTimeout(() => recentAddresses--, 10_000);
  };
  clearTimeout(addressTimer);
  if (recentAddresses < 60) write();
  else addressTimer = setTimeout(write, 250);
}

function showExplanation({ rule, findings }) {
  const [number, sentence] = trace.sentences[rule];
  Object.assign(byId("rule"), { hidden: !number, textContent: `Rule ${number}` });
  byId("sentence").replaceChildren(...withCode(sentence));
  byId("findings").replaceChildren();
  for (const found of findings.slice(-20)) {
    const advice = element("div", "quiet", found.advice);
    const parts = [...findingText(found), advice];
    byId("findings").append(element("div", `finding ${toneOf([found])}`, ...parts));
  }
}

function showEvent({ isEvent, name, line, wire, wireError, event }) {
  byId("position").textContent = isEvent ? `Event ${(current + 1).toLocaleString("en")}` : "End of input";
  byId("slider").setAttribute("aria-valuetext", byId("position").textContent);
  byId("name").textContent = isEvent ? visible(name) : "";
  byId("line").textContent = line ? `line ${line.toLocaleString("en")}` : "";
  // A cut is marked at its last character, and any other error at its first.
  const from = wireError === null ? 0 : Math.min(wireError, wire.length - 1);
  const text = markedText(wire, from, wireError === null ? 0 : from + 1, visible);
  byId("wire").replaceChildren(...(wire ? text : []));
  const ifAbsent = isEvent || wire ? "This could not be read as an event." : "Nothing more came.";
  showJson(byId("event"), event === null ? undefined : revive(event), [], ifAbsent);
}

function showCall(step) {
  const block = blocks[step.block];
  byId("call").hidden = !block || block.name === null;
  if (byId("call").hidden) return;
  const number = step.block;
  if (call?.number !== number) {
    const preview = new Playback((at) => (steps[at].block === number ? steps[at].previewChanges : []));
    call = { number, preview };
  }
  const own = steps.slice(block.first, current + 1).filter((one) => one.block === number);
  const buffer = own.map((one) => one.buffered).join("");
  byId("call-name").textContent = visible(block.name);
  const text = grownText(buffer, step.buffered.length, visible);
  byId("buffer").replaceChildren(...(buffer ? text : [element("span", "quiet", "Empty.")]));
  const hasEnded = current >= (block.previews_end ?? Infinity);
  byId("preview-note").textContent = hasEnded ? "bad JSON" : "only for showing";
  byId("preview-note").classList.toggle("fault", hasEnded);
  showJson(byId("preview"), call.preview.after(current), step.previewChanges, "Nothing yet.");
}

function showBody({ changes }) {
  const title = current < lastStep ? "Body so far" : trace.ending === "complete" ? "Body" : "What arrived";
  const removed = changes.find(([op]) => op === "remove");
  byId("body-title").textContent = title;
  byId("changed").textContent = removed
    ? `content[${removed[1][1]}] was removed`
    : changes.length
      ? count(changes.length, "change")
      : "no change";
  const marked = changes.filter(([op]) => op !== "remove");
  showJson(byId("body"), body.after(current), marked, "No message has started.");
}

// Moving

function jumpTo(at) {
  pause();
  show(at);
}

// The last step, going this way from `at`, of its run of like events for one block.
function endOfRun(at, way) {
  const isAlike = (other) => other?.name === steps[at].name && other.block === steps[at].block;
  while (isAlike(steps[at + way])) at += way;
  return at;
}

function skipRun(way) {
  if (steps[current + way]) jumpTo(endOfRun(current + way, way));
}

function nextFinding() {
  const places = [...steps.keys()].filter((at) => steps[at].findings.length);
  jumpTo(places.find((at) => at > current) ?? places[0] ?? current);
}

// A step stays long enough to be read, but however long a run is, it passes in a few seconds.
function play() {
  const end = endOfRun(current, 1);
  const length = end - endOfRun(current, -1) + 1;
  const stride = Math.ceil(length / 100);
  const delay = Math.max(40, Math.min(900, 4000 / length, 60000 / steps.length));
  byId("play").textContent = "Pause";
  byId("explanation").ariaLive = "off";
  timer = setTimeout(() => {
    show(Math.min(current + stride, end + 1));
    if (current === lastStep || steps[current].findings.length) pause();
    else play();
  }, delay);
}

function pause() {
  timer = clearTimeout(timer);
  byId("play").textContent = "Play";
  byId("explanation").ariaLive = "polite";
}

function playOrPause() {
  if (timer) return pause();
  if (current === lastStep) show(0);
  play();
}

const KEYS = {
  ArrowLeft: ({ shiftKey }) => (shiftKey ? skipRun(-1) : jumpTo(current - 1)),
  ArrowRight: ({ shiftKey }) => (shiftKey ? skipRun(1) : jumpTo(current + 1)),
  Home: () => jumpTo(0),
  End: () => jumpTo(lastStep),
  " ": playOrPause,
  f: nextFinding,
  F: nextFinding,
};

addEventListener("keydown", (event) => {
  const isForTarget = event.target.closest?.(event.key === " " ? "button, #number" : "#number, .menu");
  if (!KEYS[event.key] || event.altKey || event.ctrlKey || event.metaKey || isForTarget) return;
  event.preventDefault();
  KEYS[event.key](event);
});
byId("back").onclick = () => jumpTo(current - 1);
byId("forward").onclick = () => jumpTo(current + 1);
byId("play").onclick = playOrPause;
byId("number").max = eventCount;
byId("number").onfocus = pause;
byId("number").onchange = ({ target: { valueAsNumber } }) =>
  jumpTo(isNaN(valueAsNumber) ? current : Math.min(Math.floor(valueAsNumber), eventCount) - 1);
byId("slider").max = lastStep;
byId("slider").oninput = ({ target }) => jumpTo(target.valueAsNumber);
onhashchange = () => jumpTo((parseInt(location.hash.slice(1)) || 1) - 1);

// Starting

document.title = `${visible(trace.title)} · accumulator explain`;
byId("title").textContent = visible(trace.title);
byId("total").textContent = `of ${eventCount.toLocaleString("en")}`;
byId("finding-key").hidden = !steps.some((step) => step.findings.length);
setUpMenus(trace, jumpTo);
onhashchange();
