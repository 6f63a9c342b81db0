"""What one run is asked to do."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Plan:
    # How far to go. The first run decides; the others are told where it stopped.
    steps: int = 1000
    seconds: float = float("inf")
    until: dict[str, dict[str, int]] | None = None  # for each rank, how often each leaf must be updated
    backwards: int | None = None  # the most backwards; the goal itself where nothing is updated

    # Help that costs too much to give unasked. A run that lacks some says so in `needs`.
    thorough: bool = False  # follow every line and keep every graph, however long the run
    vigilant: bool = False  # follow lines even while the program seems to be loading data
    free_graphs: bool = False  # keep no graph, so that PyTorch itself refuses a second backward
    relax_views: bool = False  # make views that refuse writes into ordinary ones
    hunt: list[str] = field(default_factory=list)  # saves to check after every line, as their writer is unknown
    trained: list[str] = field(default_factory=list)  # refused writes whose leaf training goes on to update
    updates: list[str] = field(default_factory=list)  # refused writes that were meant for the leaf, not for a copy

    # The reading.
    bridge_silent: bool = True  # False: leave silent faults as PyTorch does
    bridge_deliberate: bool = False
    frozen: bool = False
    truncate: bool = False
    hold: list[list[str]] = field(default_factory=list)  # (made, used) pairs of statements to cut between
    unmute: list[str] = field(default_factory=list)  # operations at which a muted term gets a weight
    jitter: bool = False  # disturb the last bits of each gradient, to see how far rounding spreads

    # What to look at.
    audit: list[str] = field(default_factory=list)  # containers that must no longer hold old graph
    edited: list[list[str | int]] = field(default_factory=list)  # (file, first line, last line) of statements
    loose_from: int | None = None  # from this backward on, record gradients that no update consumes
