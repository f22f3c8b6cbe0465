"""The ids of calls as they are sent: each used once, and of characters that the API allows."""

from dataclasses import dataclass, field

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending.blocks import Report
from accumulator.history.sending.schema import sound_id


@dataclass
class Ids:
    uses: dict[str, int] = field(default_factory=dict)  # How often each id was wanted.
    changed: dict[str, str] = field(default_factory=dict)  # As stored, and as last sent.
    running: set[str] = field(default_factory=set)  # Their latest result promised another.

    def copy(self) -> "Ids":
        return Ids(self.uses.copy(), self.changed.copy(), self.running.copy())

    def as_sent(self, stored_id: str) -> str:
        """The id of the latest call that is stored with this one."""
        return self.changed.get(stored_id, stored_id)

    def sound(self, call: JSONObject, report: Report) -> JSONObject:
        """The first call keeps a shared id, so a later one never changes an earlier request."""
        stored_id = call["id"]
        sent_id = stem = sound_id(call)
        while sent_id in self.uses:
            self.uses[stem] += 1
            sent_id = f"{stem}_{self.uses[stem]}"
        self.uses[sent_id] = 1
        if sent_id == stored_id:
            self.changed.pop(stored_id, None)
            return call
        report("tool_id", f"sent the id {stored_id!r} as {sent_id!r}")
        self.changed[stored_id] = sent_id
        return call | {"id": sent_id}
