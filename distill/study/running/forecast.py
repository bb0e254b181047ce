"""What is left of a study and how long it should take: before it starts, and as it goes."""

from collections.abc import Iterator, Mapping, Sequence

from clinsim.progress import duration
from distill.study.steps.step import Step

_PRIOR_SECONDS = 60  # keeps the first short steps from swinging the estimate
_THREAD_SCALING = 0.6  # two threads are about 1.5 times as fast as one


class Forecast:
    def __init__(self, steps: Sequence[Step], seconds: Mapping[str, float], timing_seconds: float, cores: int) -> None:
        """`seconds` holds the CPU time that each step still to do should take."""
        self._steps, self._left = steps, dict(seconds)
        self._speedup = cores**_THREAD_SCALING
        self.timing_seconds = timing_seconds
        self._expected = self._spent = 0.0

    def lines(self) -> Iterator[str]:
        """The table that `--dry-run` prints."""
        for step in self._steps:
            yield _line(step.title, self._left.get(step.key, 0))
        yield _line("Time every point on one core", self.timing_seconds)
        if self._left:
            work, chain = sum(self._left.values()), self.longest_chain()
            length = sum(self._left[step.key] for step in chain)
            yield f"Total work before timing: about {duration(work)} of one core."
            yield f"Longest chain: about {duration(length)}: {' > '.join(step.title for step in chain)}."
            yield f"More than about {round(work / length)} steps at once would end no sooner."
        yield self.summary()

    def summary(self) -> str:
        total, todo = len(self._steps) + 1, len(self._left) + bool(self.timing_seconds)
        estimate = f", about {duration(self.seconds_left())} on this machine if it is idle" if todo else ""
        return f"{total} steps: {total - todo} done, {todo} to do{estimate}."

    def longest_chain(self) -> list[Step]:
        """Of the steps still to do, each of which waits for the one before it."""
        chains: dict[str, tuple[float, list[Step]]] = {}
        for step in self._steps:
            seconds, chain = max((chains[one.key] for one in step.inputs), key=lambda c: c[0], default=(0.0, []))
            chains[step.key] = (
                (seconds + self._left[step.key], [*chain, step]) if step.key in self._left else (seconds, chain)
            )
        return max(chains.values(), key=lambda c: c[0])[1]

    def settle(self, step: Step, seconds: float | None) -> None:
        """Takes an ended step off the list. `seconds` is its CPU time, or None where that is not known."""
        expected = self._left.pop(step.key, 0.0)
        if seconds is not None:
            self._expected += expected
            self._spent += seconds

    def seconds_left(self) -> float:
        """The wall time left, corrected by how the estimates have held so far."""
        pace = (self._spent + _PRIOR_SECONDS) / (self._expected + _PRIOR_SECONDS)
        return pace * sum(self._left.values()) / self._speedup + self.timing_seconds


def _line(title: str, seconds: float) -> str:
    return f"{'to do' if seconds else 'done':<6}{duration(seconds) if seconds else '':>8}  {title}"
