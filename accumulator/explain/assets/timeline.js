// Each block as a bar from its start to its stop, above the slider. Findings are marks.

const MOST_LANES = 5;
const MOST_MARKS = 24; // More would cover one another on a phone.

const toneOf = (findings) => (findings.some((found) => found.is_fault) ? "fault" : "deviation");

const toneOfBlock = ({ type, name }) =>
  name !== null ? "call" : ["text", "thinking"].includes(type) ? type : "other";
const labelOf = ({ type, name, status }) =>
  visible([type, name, status !== "whole" && `(${status})`].filter(Boolean).join(" "));

class Timeline {
  #at = 0;
  #bars;
  #current;
  #cursor = element("div", "");
  #lastStep;

  constructor(target, { blocks, steps }, goTo) {
    this.#lastStep = Math.max(1, steps.length - 1);
    const lanes = [{ node: element("div", "lane"), end: -1 }];
    this.#bars = blocks.map((block, number) => {
      // Blocks that overlap in time get lanes of their own.
      let lane = lanes.find(({ end }) => end < block.first);
      if (!lane && lanes.length < MOST_LANES) lanes.push((lane = { node: element("div", "lane") }));
      lane ??= lanes[number % MOST_LANES];
      lane.end = block.last;
      return lane.node.appendChild(this.#bar(block, goTo));
    });
    this.#cursor.id = "cursor";
    target.append(...lanes.map(({ node }) => node), ...this.#marks(steps, goTo), this.#cursor);
    new ResizeObserver(() => this.#label(blocks, target)).observe(target);
  }

  show(at, block) {
    this.#at = at;
    this.#cursor.style.left = this.#percent(at);
    this.#current?.classList.remove("current");
    this.#current = this.#bars[block];
    this.#current?.classList.add("current");
  }

  // Each bar gets the longest of its labels that fits whole.
  #label(blocks, target) {
    const ruler = document.createElement("canvas").getContext("2d");
    ruler.font = `600 12px ${getComputedStyle(target).fontFamily}`;
    const track = target.clientWidth;
    for (const [number, bar] of this.#bars.entries()) {
      const room = (track * parseFloat(bar.style.width)) / 100 - 12;
      const labels = room > 10 ? [bar.title, visible(blocks[number].name ?? blocks[number].type)] : [];
      bar.textContent = labels.find((label) => ruler.measureText(label).width <= room) ?? "";
    }
  }

  #bar(block, goTo) {
    const { first, last, status } = block;
    const bar = element("button", `bar ${toneOfBlock(block)} ${status}`);
    // A bar reaches a little beyond its steps, so that one of a single step can be seen.
    const [from, to] = [Math.max(0, first - 0.4), Math.min(this.#lastStep, last + 0.4)];
    Object.assign(bar.style, { left: this.#percent(from), width: this.#percent(to - from) });
    return Object.assign(bar, { title: labelOf(block), tabIndex: -1, onclick: () => goTo(first) });
  }

  #marks(steps, goTo) {
    const groups = []; // Findings that are near one another share a mark, which visits each in turn.
    for (const [at, { findings }] of steps.entries()) {
      if (!findings.length) continue;
      if (at - groups.at(-1)?.[0] < steps.length / MOST_MARKS) groups.at(-1).push(at);
      else groups.push([at]);
    }
    return groups.map((places) => {
      const findings = places.flatMap((at) => steps[at].findings);
      const mark = element("button", `finding-mark ${toneOf(findings)}`);
      mark.style.left = this.#percent(places[0]);
      const title = [...new Set(findings.map(({ code }) => code))].join(", ");
      const onclick = () => goTo(places[places.indexOf(this.#at) + 1] ?? places[0]);
      return Object.assign(mark, { title, tabIndex: -1, onclick });
    });
  }

  #percent(steps) {
    return `${(100 * steps) / this.#lastStep}%`;
  }
}
