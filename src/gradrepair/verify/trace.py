"""One run of the program, as the proof sees it."""

from dataclasses import dataclass

from gradrepair.probe.records import Trace


@dataclass(frozen=True)
class Run:
    traces: tuple[Trace, ...]  # by rank, then in the order that the processes ended
    error: str  # why the program failed, if it did
    output: str
    seconds: float
    out_of_memory: bool = False

    @property
    def finished(self) -> bool:
        return not self.error and all(trace.finished for trace in self.traces)

    @property
    def iterations(self) -> int:
        return max((trace.iterations for trace in self.traces), default=0)

    @property
    def device(self) -> str:
        return ", ".join(sorted({device for trace in self.traces for device in trace.devices}))
