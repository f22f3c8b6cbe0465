"""What can go wrong with a store."""

from accumulator.fold.shapes import JSONObject


class HistoryError(Exception):
    """The store could not be opened, read or written.

    If a recorded response could not become the conversation's next turn, `unsaved` holds it.
    """

    unsaved: JSONObject | None = None


class NotAStore(HistoryError):
    """There is nothing at that location, or something that another program wrote."""


class NewerFormat(HistoryError):
    """The store was written by a later version of this package."""

    @classmethod
    def of(cls, name: str, found: int, known: int) -> "NewerFormat":
        return cls(
            f"{name} has format {found}, and this version of message-accumulator reads up to"
            f" format {known}: upgrade it"
        )


class DamagedStore(HistoryError):
    """A row or a page is missing, or is not as it was written."""


class ConversationMoved(HistoryError):
    """The conversation does not have the number of turns that the writer expected."""

    def __init__(self, conversation: str, expected: int, found: int) -> None:
        super().__init__(conversation, expected, found)
        self.conversation, self.expected, self.found = conversation, expected, found

    def __str__(self) -> str:
        return f"{self.conversation!r} has {self.found} turns where {self.expected} were expected"


class ConversationDeleted(ConversationMoved):
    """The conversation was deleted while a reply or a tool was at work for it."""

    def __init__(self, conversation: str) -> None:
        super().__init__(conversation, 0, 0)
        self.args = (conversation,)

    def __str__(self) -> str:
        return f"{self.conversation!r} has been deleted"
