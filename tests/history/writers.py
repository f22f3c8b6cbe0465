"""What the processes of test_durability do. Each reports to its parent through `pipe`."""

import asyncio
import os
import resource
import signal
import time
from itertools import count

from accumulator.history import AsyncHistory, History, HistoryError
from accumulator.history.store import saver
from tests.history.support import user
from tests.support import end, sse, start, text


def write_until_killed(pipe, location, name):
    def dripping(label):
        for event in [start(id=label), *text(0, label, *["." * 3000] * 3), *end()]:
            yield sse([event])
            time.sleep(0.001)

    saver.INTERVAL_SECONDS = 0.002
    pipe.send("opening")
    history = History(location)
    for number in count():
        history.append(name, user(f"{name} {number}"))
        pipe.send(f"{name} {number}")
        history.record(name, dripping(f"reply {number}"))
        pipe.send(f"reply {number}")


def stall(pipe, location, events, expect=None):
    def stalling():
        yield sse(events)
        pipe.send("stalled")
        time.sleep(600)

    History(location).record("trip", stalling(), expect=expect)


def append_many(pipe, location, writer, turns):
    pipe.send("ready")
    pipe.recv()
    with History(location) as history:
        pipe.send([history.append("trip", user(f"{writer} {n}")).number for n in range(turns)])


def fill_the_disk(pipe, location):
    """No file may grow past a limit, which is how a full disk looks to one process."""
    history = History(location)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, unlimited[1]))
    stored, errors = 0, []
    try:
        while True:
            stored = history.append("trip", user("x" * 20_000)).number
    except HistoryError as error:
        errors.append(error)
    try:
        history.record("trip", [start(), *text(0, "y" * 400_000), *end()])
    except HistoryError as error:
        errors.append(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    history.append("trip", user("There is room again."))
    pipe.send((stored, errors))


def share_with_a_child(pipe, location):
    history = History(location)
    in_loop = AsyncHistory(history)
    asyncio.run(in_loop.append("trip", user("before")))
    time.sleep(0.05)  # For its thread to become idle, which is when a child would wait for it.
    child = os.fork()
    signal.alarm(60)
    for number in range(10):
        history.append("trip", user(f"{'parent' if child else 'child'} {number}"))
    asyncio.run(in_loop.turns("trip"))
    if not child:
        history.close()
        os._exit(0)
    pipe.send(os.waitpid(child, 0)[1])
