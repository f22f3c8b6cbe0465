"""The replies that the command's files stand for."""

from pathlib import Path

from accumulator.cli.common import Failure, read_bytes
from accumulator.conformance.cases import load_cases
from accumulator.equivalence.catalog import Catalog
from accumulator.equivalence.pair import Pair, recorded_folders
from accumulator.fold.errors import StreamError
from accumulator.serve import Reply
from accumulator.serve.saved import replayable

_DEFAULT_CASE = "text/hello"


def bundled_replies() -> Catalog:
    catalog = Catalog()
    for case in load_cases():
        reply = Reply(case.stream, body=case.message)
        catalog.add(case.name, reply, takes_turns=case.name == _DEFAULT_CASE)
    return catalog


def replies_in(files: tuple[str, ...]) -> Catalog:
    catalog = Catalog()
    for file in files:
        path = Path(file)
        if file == "-" or not path.is_dir():
            catalog.add("stdin" if file == "-" else path.stem, _reply(file))
        elif recorded := recorded_folders(path):
            for name, folder in recorded.items():
                try:
                    pair = Pair.load(folder)
                except ValueError as error:
                    raise Failure(str(error)) from error
                catalog.add(name, Reply(pair.stream, body=pair.body), request=pair.request)
        elif streams := sorted(path.rglob("*.sse")):
            for stream in streams:
                name = stream.relative_to(path).with_suffix("").as_posix()
                try:
                    reply = Reply(stream)
                except StreamError:  # A set of test streams may hold empty or garbled ones.
                    reply = Reply(stream.read_bytes())
                catalog.add(name, reply)
        else:
            raise Failure(f"{file}: holds no .sse file")
    return catalog


def _reply(file: str) -> Reply:
    try:
        reply = Reply(replayable(read_bytes(file)))
        list(reply.actions(is_streamed=True))  # A body that cannot be streamed is refused now.
    except (StreamError, ValueError) as error:
        raise Failure(f"{file}: {error}") from error
    return reply
