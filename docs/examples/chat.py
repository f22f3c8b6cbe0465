"""A terminal chat with one tool. It remembers everything in chat.db, and survives being killed."""

from anthropic import Anthropic, APIError, beta_tool

from accumulator import StreamError
from accumulator.conversation import Conversation, ConversationError
from accumulator.history import History
from accumulator.live import printable


@beta_tool
def weather(city: str, hours: int = 24) -> str:
    """Get the forecast for a city, this many hours ahead."""
    return f"{city}: -4 °C and snow for {hours} hours"  # Made up: ask a weather service here.


def show(chunks):
    try:
        for chunk in chunks:
            if chunk.type == "text":
                print(printable(chunk.text), end="", flush=True)
            elif chunk.type == "tool-result":
                print(printable(f"[{chunk.name}: {chunk.result.get('content')}]"))
            elif chunk.type in ("done", "discard"):
                print(" [cut off; asking again]" if chunk.type == "discard" else "")
    except (KeyboardInterrupt, APIError, StreamError, ConversationError) as error:
        chunks.close()
        print(printable(f"\n[stopped: {error!r}]"))


if __name__ == "__main__":
    with History("chat.db") as history:
        options = {"tools": [weather], "model": "claude-sonnet-4-6", "max_tokens": 1024}
        chat = Conversation(Anthropic(), history, "terminal", **options)
        show(chat.stream())  # Finishes what the last run left unfinished, if anything.
        try:
            while True:
                if line := input("> ").strip():
                    show(chat.stream(line))
        except (EOFError, KeyboardInterrupt):
            print()
