"""The kit's report. It is written anew after each result, so a kit that is killed leaves all that it had learnt."""

import time
from collections import Counter
from pathlib import Path

from measure import Measurement

KEPT_OUTPUT = 4000  # characters of each failure


class Report:
    """Also a pytest plug-in, which is how it learns of the tests."""

    def __init__(self, path: Path, device: str, workloads: list[str]) -> None:
        self.path = path
        self.machine: dict[str, object] = {"Device": "cpu, as a rehearsal" if device == "cpu" else device}
        self.problems: list[str] = []  # with the kit or the machine
        self.ended = False
        self._began = time.monotonic()
        self._outcomes: dict[str, str] = {}
        self._durations: Counter[str] = Counter()
        self._details: dict[str, str] = {}
        self._printed: dict[str, str] = {}  # by tests that passed: figures of their own
        self._measurements: dict[str, Measurement | None] = dict.fromkeys(workloads)

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._outcomes = dict.fromkeys(ids, "not run") | self._outcomes
        self.save()

    def pytest_collectreport(self, report) -> None:
        if report.failed:
            self._outcomes[report.nodeid], self._details[report.nodeid] = "failed", report.longreprtext

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._outcomes[nodeid] = "unfinished"
        self.save()

    def pytest_runtest_logreport(self, report) -> None:
        self._durations[report.nodeid] += getattr(report, "duration", 0)
        if report.when == "call" or not report.passed:
            self._outcomes[report.nodeid] = report.outcome
        if report.failed:
            self._details[report.nodeid] = report.longreprtext
        elif report.when == "call" and report.capstdout:
            self._printed[report.nodeid] = report.capstdout[-KEPT_OUTPUT:]
        self.save()

    def add_measurement(self, workload: str, measurement: Measurement) -> None:
        self._measurements[workload] = measurement
        if measurement.failure:
            self._details[workload] = measurement.failure
        self.save()

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def passed(self) -> bool:
        all_ran = "passed" in self._outcomes.values() and set(self._outcomes.values()) <= {"passed", "skipped"}
        return self.ended and all_ran and all(self._measurements.values()) and not self._details and not self.problems

    def summary(self) -> str:
        verdict = "PASSED" if self.passed() else "FAILED" if self.ended else "UNFINISHED"
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(Counter(self._outcomes.values()).items()))
        measured = sum(bool(found and not found.failure) for found in self._measurements.values())
        headline = f"{verdict} after {self.seconds():.0f} s. Tests: {counts or 'none'}."
        headline += f" Measurements: {measured} of {len(self._measurements)}."
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])

    def save(self) -> None:
        tests = [
            (name, outcome, f"{self._durations[name]:.1f}", self._printed.get(name, ""))
            for name, outcome in self._outcomes.items()
        ]
        blocks = [
            "# gradrepair on a GPU",
            self.summary(),
            _table(("Machine", ""), self.machine.items()),
            "## Time and memory",
            "Memory is the peak growth over the whole machine, CUDA's context and PyTorch's cache included.",
            _table(("Program", "Run", "Seconds", "Device MiB", "Host MiB"), self._cost_rows()),
            *(f"## Failed: {name}\n\n````\n{_shortened(text)}\n````" for name, text in self._details.items()),
            "## Tests",
            _table(("Test", "Result", "Seconds", "Printed"), tests),
        ]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.path.name}.new")
        draft.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
        draft.replace(self.path)

    def _cost_rows(self):
        for workload, measurement in self._measurements.items():
            if measurement is None:
                yield workload, "not run", "", "", ""
                continue
            for label, cost in measurement.costs.items():
                yield workload, label, f"{cost.seconds:.1f}", cost.device_bytes >> 20, cost.host_bytes >> 20


def _shortened(text: str) -> str:
    half = KEPT_OUTPUT // 2
    return text if len(text) <= KEPT_OUTPUT else f"{text[:half]}\n...\n{text[-half:]}"


def _table(heading, rows) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(map(_cell, line)) + " |" for line in lines)


def _cell(value: object) -> str:
    return " ".join(str(value).split()).replace("|", "\\|")
