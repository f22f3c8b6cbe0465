"""`accumulator fixtures`"""

from pathlib import Path

import click

from accumulator.cli.common import Failure, json_option, say, say_json
from accumulator.conformance.cases import BUNDLED, load_cases


@click.command("fixtures")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace files that differ from the bundled ones.")
@json_option
def command(directory: Path, force: bool, as_json: bool) -> None:
    """Export the conformance cases, for use in any language.

    Each case is a stream, NAME.sse, and what it must give, NAME.json; a README.md explains
    the format. Other files in DIR are left alone.

    \b
    Example:
      accumulator fixtures testdata/streams
    """
    sources = sorted(path for path in BUNDLED.rglob("*") if path.is_file())
    files = {directory / source.relative_to(BUNDLED): source.read_bytes() for source in sources}
    edited = [path for path, data in files.items() if path.exists() and path.read_bytes() != data]
    if edited and not force:
        others = f" (and {len(edited) - 1} more)" if edited[1:] else ""
        raise Failure(
            f"{edited[0]}{others} differs from the bundled file, so nothing was written; "
            "use --force to replace it"
        )
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    levels = [case.level for case in load_cases()]
    required, advisory = levels.count("required"), levels.count("advisory")
    if as_json:
        counts = {"cases": len(levels), "required": required, "advisory": advisory}
        say_json({"directory": str(directory)} | counts)
    else:
        say(f"Wrote {len(levels)} cases to {directory}: {required} required, {advisory} advisory.")
