"""The replies that the command's files stand for."""

from pathlib import Path

from accumulator.cli.choosing import chosen, opened
from accumulator.cli.common import Failure, read_bytes, tell
from accumulator.conformance.cases import load_cases
from accumulator.equivalence.pair import Pair, recorded_folders
from accumulator.fold.errors import StreamError
from accumulator.serve import Reply
from accumulator.serve.catalog import Catalog
from accumulator.serve.saved import cut_replies, replayable

_DEFAULT_CASE = "text/hello"


def bundled_replies() -> Catalog:
    catalog = Catalog()
    for case in load_cases():
        reply = Reply(case.stream, body=case.message)
        catalog.add(case.name, reply, takes_turns=case.name == _DEFAULT_CASE)
    return catalog


def replies_in(files: tuple[str, ...], message: int | None) -> Catalog:
    catalog = Catalog()
    for file in files:
        path = Path(file)
        if file == "-" or not path.is_dir():
            try:
                _add_file(catalog, "stdin" if file == "-" else path.stem, file, message)
            except (StreamError, ValueError) as error:
                raise Failure(f"{file}: {error}") from error
        elif message:
            raise Failure(f"{file}: --message picks from a file, and this is a directory")
        elif recorded := recorded_folders(path):
            for name, folder in recorded.items():
                try:
                    pair = Pair.load(folder)
                except ValueError as error:
                    raise Failure(str(error)) from error
                catalog.add(name, Reply(pair.stream, body=pair.body), request=pair.request)
        else:
            _add_directory(catalog, path)
    return catalog


def _add_directory(catalog: Catalog, folder: Path) -> None:
    known = len(catalog.names)
    for path in sorted([*folder.rglob("*.sse"), *folder.rglob("*.har")]):
        name = path.relative_to(folder).with_suffix("").as_posix()
        try:
            _add_file(catalog, name, str(path), None)
        except (StreamError, ValueError) as error:
            if path.suffix == ".sse":  # A set of test streams may hold empty or garbled ones.
                catalog.add(name, Reply(path.read_bytes()))
            else:  # Such as the recording of a request that was refused.
                tell(f"Left out {path}: {error}")
    if len(catalog.names) == known:
        raise Failure(f"{folder}: holds no .sse file, and no .har file with a message")


def _add_file(catalog: Catalog, name: str, file: str, message: int | None) -> None:
    found = opened(data := read_bytes(file), message)
    if isinstance(found, bytes):
        catalog.add(name, _reply(found))
        return
    responses = chosen(found, message) if message else found
    cut = cut_replies(data) if found[0].status is None else ()  # A log has no statuses.
    for saved in responses:
        try:
            reply = _reply(saved.content, was_cut=saved.number in cut)
        except StreamError as error:
            raise saved.placed(saved.fault or error) from error
        suffix = f"/{saved.number}" * (len(responses) > 1)
        catalog.add(name + suffix, reply, request=saved.request)


def _reply(data: bytes, *, was_cut: bool = False) -> Reply:
    reply = Reply(replayable(data, was_cut=was_cut))
    list(reply.actions(is_streamed=True))  # A body that cannot be streamed is refused now.
    return reply
