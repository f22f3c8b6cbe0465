// Each block as a bar from its start to its stop, above the slider. Findings are marks.

const MOST_LANES = 5;
const MOST_MARKS = 200;

const toneOf = (findings) => (findings.some((found) => found.is_fault) ? "fault" : "deviation");

class Timeline {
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
  }

  show(at, block) {
    this.#cursor.style.left = this.#percent(at);
    this.#current?.classList.remove("current");
    this.#current = this.#bars[block];
    this.#current?.classList.add("current");
  }

  #bar({ type, name, first, last, status }, goTo) {
    const tone = name !== null ? "call" : ["text", "thinking"].includes(type) ? type : "other";
    const label = visible([type, name, status !== "whole" && `(${status})`].filter(Boolean).join(" "));
    const bar = element("button", `bar ${tone} ${status}`, label);
    // A bar reaches a little beyond its steps, so that one of a single step can be seen.
    const [from, to] = [Math.max(0, first - 0.4), Math.min(this.#lastStep, last + 0.4)];
    Object.assign(bar.style, { left: this.#percent(from), width: this.#percent(to - from) });
    return Object.assign(bar, { title: label, tabIndex: -1, onclick: () => goTo(first) });
  }

  #marks(steps, goTo) {
    const marks = new Map(); // One for each stretch of the track. A fault, being last, wins.
    for (const [at, { findings }] of steps.entries()) {
      if (findings.length) marks.set(Math.floor((at / steps.length) * MOST_MARKS), [at, findings]);
    }
    return [...marks.values()].map(([at, findings]) => {
      const mark = element("button", `finding-mark ${toneOf(findings)}`);
      mark.style.left = this.#percent(at);
      const title = findings.map(({ code }) => code).join(", ");
      return Object.assign(mark, { title, tabIndex: -1, onclick: () => goTo(at) });
    });
  }

  #percent(steps) {
    return `${(100 * steps) / this.#lastStep}%`;
  }
}
