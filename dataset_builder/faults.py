"""Collects what is wrong with a source, so that the user can mend it all at once."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


class FaultyRecords(ValueError):
    """Its message has a line for each fault."""


class Faults(list[str]):
    @contextmanager
    def at(self, place: str = "") -> Iterator[None]:
        """A fault ends the block and is noted."""
        try:
            yield
        except (ValueError, OSError) as error:
            self.append(" ".join((f"{place}: {error}" if place else str(error)).splitlines()))

    def report(self, skip: bool = False) -> None:
        if self and not skip:
            raise FaultyRecords("\n".join(self))
        for fault in self:
            logger.warning("Skipped %s", fault)


def brief(value: object) -> str:
    """The user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."
