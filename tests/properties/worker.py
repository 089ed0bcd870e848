"""Checking trials in another process."""

import multiprocessing
import traceback

from tests.properties.trials import every_trial

TRIALS_PER_PROCESS = 200
"""JAX's caches hold on to compiled programs, and a process can map only so many."""


def serve(connection):
    """Check the trials that arrive, and answer each with its error or None."""
    while True:
        seed, variant, split = connection.recv()
        try:
            every_trial(seed, [variant], [split])[0].check()
            connection.send(None)
        except Exception as error:
            connection.send("".join(traceback.format_exception_only(error)))


class Worker:
    """A process that checks trials, so that an abort inside XLA fails only one."""

    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        self._trials = 0

    @property
    def is_spent(self):
        return self._trials >= TRIALS_PER_PROCESS or not self._process.is_alive()

    def error_of(self, trial, timeout):
        self._trials += 1
        self._connection.send((trial.seed, trial.variant, trial.split))
        if not self._connection.poll(timeout):
            self.stop()
            return f"no result within {timeout} s"
        try:
            return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            return f"the process died with exit code {self._process.exitcode}"

    def stop(self):
        self._process.kill()
        self._process.join()
