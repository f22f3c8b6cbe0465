"""What a block refers to must be there: a tool, a page that a search found, or a document."""

from copy import copy
from typing import Any

from accumulator.fold.shapes import JSONObject
from accumulator.history.sending import rules, wording
from accumulator.history.sending.findings import Findings, Part, text_part
from accumulator.history.sending.prefix import deferred_tools, loaded_digest
from accumulator.history.sending.schema import (
    TOOL_CHANGES,
    objects,
    tool_changes,
    tool_references,
    within,
)
from accumulator.history.sending.setting import Setting

# The blocks that are cited by their number: a citation's keys for that, and for their title.
_NUMBERED = {
    "document": ("document_index", "document_title"),
    "search_result": ("search_result_index", "title"),
}
_ABOUT_TOOLS = {"tool_reference", "tool_search_tool_result", *TOOL_CHANGES}


class References:
    """Sees the messages in the order in which they are sent."""

    def __init__(self, setting: Setting, in_thread: bool) -> None:
        self.loaded: str | None = None  # The digest of the deferred tools that were referred to.
        self._in_thread = in_thread  # The server holds earlier messages, so anything may be there.
        self._is_whole = setting.is_whole
        self._knows_tools = setting.given.tools is not None and not in_thread
        self._deferred = deferred_tools(setting.head.get("tools"))
        self._tools: set[str] = set()
        self._servers: set[str] = set()  # The name of an MCP tool holds that of its server.
        self._referred: set[str] = set()
        self._pages: set[str] = set()
        self._titles: dict[str, list[Any]] = {kind: [] for kind in _NUMBERED}
        self._is_citable: dict[str, bool] = {}  # As the first block of each kind has it.
        for tool in objects(setting.head.get("tools")):
            self._define(tool)

    def copy(self) -> "References":
        twin = copy(self)
        twin._tools, twin._servers = self._tools.copy(), self._servers.copy()
        twin._referred, twin._pages = self._referred.copy(), self._pages.copy()
        twin._titles = {kind: titles.copy() for kind, titles in self._titles.items()}
        twin._is_citable = self._is_citable.copy()
        return twin

    def has_tool(self, name: str) -> bool:
        if not self._knows_tools or name in self._tools:
            return True
        return any(server in name for server in self._servers)

    def mend(self, message: Part, findings: Findings) -> bool:
        """True if the message referred to a tool that is gone."""
        refers_to_tools = False
        for block in within(message["content"]):
            kind = block["type"]
            refers_to_tools = refers_to_tools or kind in _ABOUT_TOOLS
            if kind == "text":
                if block.get("citations") and not self._in_thread:
                    self._mend_citations(block, findings)
            elif kind in _NUMBERED:
                self._titles[kind].append(block.get("title"))
                self._follow_the_first(block, findings)
            elif kind == "web_search_tool_result":
                self._pages.update(str(page.get("url")) for page in objects(block["content"]))
            elif kind == "web_fetch_tool_result":
                if isinstance(page := block["content"], dict) and "content" in page:
                    self._pages.add(str(page.get("url")))
                    self._titles["document"] += [
                        one.get("title") for one in objects([page["content"]])
                    ]
            elif kind in ("tool_addition", "compaction"):
                for _, tool in tool_changes(block):
                    for definition in objects([tool.get("definition")]):
                        self._define(definition)
        if not refers_to_tools:
            return False
        before = len(findings.changes)
        message["content"] = [one for one in message["content"] if self._has_tools(one, findings)]
        return len(findings.changes) > before

    def forget_documents(self, count: int) -> None:
        """The oldest have given way, so the others have new numbers."""
        del self._titles["document"][:count]

    def _define(self, tool: JSONObject) -> None:
        if "name" in tool:
            self._tools.add(str(tool["name"]))
        else:  # A set of tools, whose names only the server knows.
            self._servers.add(str(tool.get("mcp_server_name", "")))

    def _has_tools(self, block: Part, findings: Findings) -> bool:
        """Leaves out the references to tools that are gone. False if the block is one."""
        references, kind = tool_references(block), block["type"]
        gone = [(name, one) for name, one in references if not self.has_tool(name)]
        if references and self._deferred:
            self._referred.update(name for name, _ in references)
            self.loaded = loaded_digest(self._deferred, self._referred)
        if not gone:
            return True
        is_search = kind == "tool_search_tool_result"
        listed: Any = block["content"]["tool_references"] if is_search else block.get("content")
        for name, reference in gone:
            at = getattr(reference, "at", block.place("tool"))
            if is_search:
                position = next(n for n, one in enumerate(listed) if one is reference)
                at = block.place("content", "tool_references", position)
            findings.mend(rules.TOOL_GONE, at, f"left out a reference to the tool {name!r}", name)
        if not (is_search or kind == "tool_result"):
            return False
        kept = [one for one in listed if all(one is not reference for _, reference in gone)]
        if is_search:
            block["content"] = block["content"] | {"tool_references": kept}
        else:
            block["content"] = kept or [text_part(wording.TOOLS_GONE, block.at)]
        return True

    def _follow_the_first(self, block: Part, findings: Findings) -> None:
        is_on = bool((block.get("citations") or {}).get("enabled"))
        if is_on != self._is_citable.setdefault(kind := block["type"], is_on):
            at = block.place("citations") if "citations" in block else block.at
            detail = f"turned citations {'off' if is_on else 'on'}, as the first {kind} has them"
            findings.mend(rules.MIXED_CITATIONS, at, detail, kind)
            block["citations"] = {"enabled": not is_on}

    def _mend_citations(self, block: Part, findings: Findings) -> None:
        kept = []
        # Once blocks have been cut out, a number may stand for another than it did.
        may_have_moved = block.at[0] > findings.first_cut
        for citation in block["citations"]:
            if (gone := self._missing(citation, may_have_moved)) is None:
                kept.append(citation)
            else:
                rule = rules.CITED_PAGE if gone == "page" else rules.CITED_SOURCE
                findings.mend(rule, citation.at, f"left out a citation whose {gone} is gone", gone)
        block["citations"] = kept
        if not kept:
            del block["citations"]

    def _missing(self, citation: JSONObject, may_have_moved: bool) -> str | None:
        if citation.get("type") == "web_search_result_location":
            return None if str(citation.get("url")) in self._pages else "page"
        if not (self._is_whole or may_have_moved):
            return None  # Too doubtful a rule to change messages that may have been sent before.
        for kind, (index_key, title_key) in _NUMBERED.items():
            if type(index := citation.get(index_key)) is int:
                titles = self._titles[kind]
                if not 0 <= index < len(titles):
                    return kind
                if may_have_moved and titles[index] != citation.get(title_key):
                    return kind
        return None


def uncite_documents(message: Part, findings: Findings) -> None:
    """For a message that was made before a document gave way."""
    for block in message["content"]:
        if block["type"] == "text" and (citations := block.get("citations")):
            block["citations"] = [one for one in citations if "document_index" not in one]
            if block["citations"] != citations:
                detail = "left out citations, since a document before them was left out"
                findings.change(rules.CITED_SOURCE.change, block.at[0], detail)
            if not block["citations"]:
                del block["citations"]
