"""Short requests that between them make a server stream in each of its ways."""

import re
from typing import Any

CHEAP_MODEL = "claude-haiku-4-5"  # The cheapest that still takes a temperature.

_THINKS_ADAPTIVELY = re.compile(r"claude-[a-z]+-(4[-.][6-9]|[5-9])")


def builtin_requests(model: str = CHEAP_MODEL) -> dict[str, dict[str, Any]]:
    """The requests that `accumulator equivalence` sends by default, by name."""

    def ask(prompt: str, max_tokens: int = 200, **settings: Any) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt}]
        return {"model": model, "max_tokens": max_tokens, "messages": messages, **settings}

    def tool(name: str, description: str, **types: str) -> dict[str, Any]:
        properties = {key: {"type": kind} for key, kind in types.items()}
        schema = {"type": "object", "properties": properties, "required": list(types)}
        return {"name": name, "description": description, "input_schema": schema}

    weather = tool("weather", "Get a city's forecast.", city="string", hours="integer")
    write = tool("write_file", "Write a text file.", path="string", text="string")
    thinking: dict[str, Any] = {"type": "enabled", "budget_tokens": 1024}
    if _THINKS_ADAPTIVELY.search(model):
        thinking = {"type": "adaptive"}
    count = "Count from 1 to 30, with commas between the numbers and no other words."
    return {
        "text": ask("Name the capital of Norway, in one short sentence."),
        "unicode": ask("Repeat exactly, and say nothing else: Tromsø café 東京 مرحبا 👩‍🔬🌍"),
        "stop-sequence": ask(count, stop_sequences=["5"]),
        "token-cut": ask(count, max_tokens=8),
        "tool": ask("Get the 24-hour forecast for Tromsø.", tools=[weather]),
        "parallel-tools": ask(
            "Get the 12-hour forecasts for Oslo and for Bergen, with both calls at once.",
            max_tokens=300,
            tools=[weather],
        ),
        "eager-input": ask(
            'Write a.txt with exactly these two lines:\nShe said "hei".\nC:\\temp 🌍',
            tools=[write | {"eager_input_streaming": True}],
        ),
        "thinking": ask("What is 17 times 23? Give only the number.", 1200, thinking=thinking),
    }
