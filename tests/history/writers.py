"""What the processes of test_durability do. Each reports to its parent through `pipe`."""

import asyncio
import os
import random
import resource
import signal
import sqlite3
import sys
import tempfile
import threading
import time
from contextlib import closing
from itertools import count

from accumulator.history import AsyncHistory, History, HistoryError, export_lines
from accumulator.history.store import keeper
from accumulator.history.store.database import Transaction
from tests.history.support import user
from tests.support import end, sse, start, text


def write_until_killed(pipe, location, name):
    def dripping(label):
        for event in [start(id=label), *text(0, label, *["." * 3000] * 3), *end()]:
            yield sse([event])
            time.sleep(0.001)

    keeper.INTERVAL_SECONDS = 0.002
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


def fork_while_writing(pipe, location, children):
    def append_without_pause():
        while not is_done.is_set():
            history.append("trip", user("Again."))
            history.messages("trip")

    history, is_done, codes = History(location), threading.Event(), []
    threading.Thread(target=append_without_pause).start()
    with history.recording("stream") as recording:
        recording.feed(sse([start(), *text(0, "Half")]))
        for number in range(children):
            if not (child := os.fork()):
                signal.alarm(60)
                history.append("children", user(str(number)))
                history.messages("children")
                history.record(f"child {number}", [start(), *end()])
                history.close()
                os._exit(0)
            codes.append(os.waitpid(child, 0)[1])
        recording.feed(sse(end()))
    is_done.set()
    pipe.send(codes)


def write_under_ctrl_c(pipe, location, interrupts):
    """Any failure but the interrupt itself ends the process, and so the pipe."""
    history, draw, labels, acknowledged = History(location), random.Random(1), count(), []
    # Python drops an interrupt that falls in a finalizer, so each is sent until it is raised.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001)
    for _ in range(interrupts):
        try:
            signal.setitimer(signal.ITIMER_REAL, draw.uniform(0.00001, 0.004))
            while True:
                label = str(next(labels))
                if draw.random() < 0.7:
                    history.append("trip", user(label))
                else:
                    history.record("trip", [start(id=label), *text(0, "Yes."), *end()])
                acknowledged.append(label)
        except KeyboardInterrupt:  # Its traceback still holds all that was in use.
            began = time.monotonic()
            if "://" not in location:
                with closing(sqlite3.connect(location, timeout=10)) as another:
                    another.execute("BEGIN IMMEDIATE")
            history.append("trip", user(label := str(next(labels))))
            acknowledged.append(label)
            assert time.monotonic() - began < 10
    pipe.send(acknowledged)


def open_store(pipe, location):
    pipe.send("ready")
    pipe.recv()
    with History(location) as history:
        pipe.send(history.append("new", user("Hello")).number)


def migrate_slowly(pipe, location, statements):
    """Stop before this statement of the opening, and wait to be killed."""
    counted = count()

    def stopping(method):
        def run(*arguments, **values):
            if next(counted) == statements:
                pipe.send("here")
                time.sleep(600)
            return method(*arguments, **values)

        return run

    Transaction.run, Transaction.insert = stopping(Transaction.run), stopping(Transaction.insert)
    History(location)
    pipe.send("done")


def read_without_rights(pipe, folder):
    os.chdir(folder)
    if os.geteuid() == 0:  # It may write to anything.
        with tempfile.TemporaryDirectory() as scratch:  # The other user may be unable to import.
            History(f"{scratch}/first.db").close()
        os.setuid(65534)
    with History("chat.db") as history:
        try:
            history.append("trip", user("Hello"))
        except HistoryError as error:
            pipe.send((list(export_lines(history)), history.messages("ann/trip"), str(error)))
