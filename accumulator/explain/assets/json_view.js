// JSON as lines, with what changed marked. What is long is folded away until it is clicked.

const STRING_ENDS = 240; // Characters that show at each end of a long string.
const LIST_ENDS = 8; // Members that show at each end of a long list, and around a change.
const LINE_BUDGET = 600; // After this many lines, whatever did not change shows closed.

// Strings only ever become text nodes, so nothing from the stream can be markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Controls and direction overrides would hide or reorder the text around them.
const visible = (text) =>
  text.replace(
    /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
const escaped = (text) => visible(JSON.stringify(text).slice(1, -1));

// The nodes for a text, with its middle folded away if it is long. A string is closed before the
// gap and opened after it, so that the shortened form can never pass for the whole one.
function shortened(text, spell) {
  if (text.length <= 3 * STRING_ENDS) return [spell(text)];
  const whole = (at) => at + /[\udc00-\udfff]/.test(text[at]); // Never between a pair's halves.
  const [from, to] = [whole(STRING_ENDS), whole(text.length - STRING_ENDS)];
  const quote = spell === escaped ? '"' : "";
  const label = `${quote} … ${count(to - from, "more character")} … ${quote}`;
  const middle = more(label, () => middle.replaceWith(spell(text.slice(from, to))));
  return [spell(text.slice(0, from)), middle, spell(text.slice(to))];
}

// The same, with the characters from `from` to `to` marked.
function markedText(text, from, to, spell) {
  if (from === to) return shortened(text, spell);
  const mark = element("mark", "", ...shortened(text.slice(from, to), spell));
  return [...shortened(text.slice(0, from), spell), mark, ...shortened(text.slice(to), spell)];
}

const grownText = (text, added, spell) => markedText(text, text.length - added, text.length, spell);

function more(label, unfold) {
  const button = element("button", "more", label);
  button.onclick = unfold;
  return button;
}

// Whatever is copied is unfolded first. That may disturb the selection, so a range stands in for it.
addEventListener("copy", () => {
  const selection = getSelection();
  if (!selection.rangeCount || selection.isCollapsed) return;
  const range = selection.getRangeAt(0).cloneRange();
  const folded = [...document.querySelectorAll(".more")].filter((one) => range.intersectsNode(one));
  if (!folded.length) return;
  for (const button of folded) {
    const replaced = button.closest(".folded") ?? button;
    const [endsInside, next] = [replaced.contains(range.endContainer), replaced.nextSibling];
    button.onclick({ isForCopy: true });
    if (endsInside && next) range.setEndBefore(next);
  }
  selection.removeAllRanges();
  selection.addRange(range);
});

// Changes as a tree of their paths, which says where a value is new or how much a string gained.
function marksOf(changes) {
  const newMark = () => ({ inside: new Map(), isNew: false, added: 0 });
  const root = newMark();
  for (const [op, path, value] of changes) {
    let mark = root;
    for (const key of path) {
      if (!mark.inside.has(key)) mark.inside.set(key, newMark());
      mark = mark.inside.get(key);
    }
    if (op === "append") mark.added += value.length;
    mark.isNew ||= op === "set";
  }
  return root;
}

class JsonLines {
  lines = document.createDocumentFragment();
  #budget;

  constructor(showsAll = false) {
    this.#budget = showsAll ? Infinity : LINE_BUDGET;
  }

  // `place` is where the value stands: its depth, its key, the comma after it, and its marks.
  add(value, place) {
    const { label, comma, mark } = place;
    place.isNew ||= mark?.isNew;
    if (typeof value === "string") {
      const added = place.isNew ? 0 : (mark?.added ?? 0);
      const text = this.#budget === Infinity ? [escaped(value)] : grownText(value, added, escaped);
      return this.#line(place, label, element("span", "string", '"', ...text, '"'), comma);
    }
    if ("literal" in value) {
      return this.#line(place, label, element("span", "literal", value.literal), comma);
    }
    const members = [...value.entries()];
    const [open, close] = value instanceof Map ? "{}" : "[]";
    if (!members.length) return this.#line(place, label, open, close, comma);
    if (this.#budget <= 0 && !mark) {
      const unfold = (view) => view.add(value, place);
      return this.#folded(place, label + open, members.length, close + comma, unfold);
    }
    this.#line(place, label, open);
    this.#members(members, 0, members.length, place);
    this.#line(place, close, comma);
  }

  #members(members, from, to, parent, ends = LIST_ENDS) {
    const [changedKey] = parent.mark?.inside.keys() ?? [];
    const changed = members.findIndex(([key]) => key === changedKey);
    const isShown = (at) =>
      this.#budget === Infinity ||
      to - from <= 4 * ends ||
      at < from + ends ||
      at >= to - ends ||
      (changed >= 0 && Math.abs(at - changed) < LIST_ENDS / 2);
    const inner = { depth: parent.depth + 1, isNew: parent.isNew };
    for (let at = from; at < to; ) {
      const first = at;
      while (!isShown(at)) at++;
      if (at > first) {
        const last = at;
        const unfold = (view) => view.#members(members, first, last, parent, 10 * LIST_ENDS);
        this.#folded(inner, "", last - first, "", unfold);
      }
      const [key, member] = members[at++];
      const label = typeof key === "string" ? `"${escaped(key)}": ` : "";
      const comma = at < members.length ? "," : "";
      this.add(member, { ...inner, label, comma, mark: parent.mark?.inside.get(key) });
    }
  }

  #folded(place, before, memberCount, after, unfold) {
    const button = more(`… ${count(memberCount, "more member")}`, ({ isForCopy }) => {
      const view = new JsonLines(isForCopy);
      unfold(view);
      line.replaceWith(view.lines);
    });
    const line = this.#line(place, before, button, after);
    line.classList.add("folded");
  }

  #line({ depth, isNew }, ...parts) {
    const line = element("div", "line", ...(isNew ? [element("mark", "", ...parts)] : parts));
    line.style.setProperty("--depth", depth);
    this.#budget--;
    return this.lines.appendChild(line);
  }
}

function showJson(target, value, changes, ifAbsent) {
  const view = new JsonLines();
  if (value === undefined) view.lines.append(element("div", "line quiet", ifAbsent));
  else view.add(value, { depth: 0, label: "", comma: "", mark: marksOf(changes) });
  target.replaceChildren(view.lines);
}

// Scroll a pane, and never the page, so that the change is in sight.
function revealChange(target) {
  const marks = target.querySelectorAll("mark");
  if (!marks.length) return;
  const pane = target.parentElement;
  const box = pane.getBoundingClientRect();
  const top = marks[0].getBoundingClientRect().top - box.top;
  const bottom = marks[marks.length - 1].getBoundingClientRect().bottom - box.top;
  const margin = Math.min(70, box.height / 5);
  if (bottom > box.height - margin) pane.scrollTop += Math.min(bottom - box.height + margin, top - margin);
  else if (top < margin) pane.scrollTop += top - margin;
}
