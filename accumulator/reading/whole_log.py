"""Input that is read to its end, for the conversation around its replies."""

from accumulator.captures.claude_code import LoggedReply
from accumulator.captures.session import Session
from accumulator.reading.log_reader import LogReader
from accumulator.sources import Source


class WholeLog:
    """`conversations` holds each agent's turns, if it is a log of Claude Code."""

    def __init__(self, source: Source) -> None:
        self.reader, session = LogReader(), Session()
        self.reader.on_logged_line = session.add
        self.outcomes = list(self.reader.logged_outcomes(source))
        self.outcome_of = {
            one.origin: one for one in self.outcomes if isinstance(one.origin, LoggedReply)
        }
        bodies = {reply: one.message for reply, one in self.outcome_of.items() if one.message}
        self.conversations = session.conversations(bodies)
        self.left_aside = session.left_aside
