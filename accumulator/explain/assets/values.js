// JSON values kept exact: an object is a Map, and a number, true, false or null is its text.

function revive(value) {
  if (typeof value === "string" || "literal" in value) return value;
  if (Array.isArray(value)) return value.map(revive);
  return new Map(value.members.map(([key, member]) => [key, revive(member)]));
}

const memberOf = (holder, key) => (holder instanceof Map ? holder.get(key) : holder[key]);

// A value as it stood after any step, found by applying the changes that the fold made.
class Playback {
  #changesAt;
  #holder = [undefined];
  #done = 0;

  constructor(changesAt) {
    this.#changesAt = changesAt;
  }

  after(step) {
    if (step + 1 < this.#done) [this.#holder, this.#done] = [[undefined], 0];
    while (this.#done <= step) {
      for (const change of this.#changesAt(this.#done++)) this.#apply(change);
    }
    return this.#holder[0];
  }

  #apply([op, path, value]) {
    let [holder, key] = [this.#holder, 0];
    for (const next of path) [holder, key] = [memberOf(holder, key), next];
    if (op === "remove") return void holder.splice(key, 1);
    const member = op === "append" ? memberOf(holder, key) + value : revive(value);
    if (holder instanceof Map) holder.set(key, member);
    else holder[key] = member;
  }
}
