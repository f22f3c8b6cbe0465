"""Where each block stands in `content`, from which the server may withdraw any."""

from bisect import bisect_left, insort

from accumulator.fold.block import Block


class Positions:
    """A position is worked out when it is asked for, so a withdrawal renumbers nothing."""

    def __init__(self) -> None:
        self.started = 0
        self.withdrawn: list[int] = []  # Their numbers, sorted.
        self._numbers: dict[Block, int] = {}  # In the order of their starts.

    def __contains__(self, block: Block) -> bool:
        return block in self._numbers

    def __getitem__(self, block: Block) -> int:
        number = self._numbers[block]
        return number - bisect_left(self.withdrawn, number)

    def add(self, block: Block) -> int:
        """Put a block last, and return its position."""
        self._numbers[block] = self.started
        self.started += 1
        return self[block]

    def remove(self, block: Block) -> int:
        """Take a block out, and return the position that it had."""
        position = self[block]
        insort(self.withdrawn, self._numbers.pop(block))
        return position
