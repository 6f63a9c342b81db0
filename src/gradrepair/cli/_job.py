"""What `apply`, `explain` and `verify` do before and after their own work."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gradrepair import config
from gradrepair.cli._exits import as_user_error
from gradrepair.cli._options import ReportFormat
from gradrepair.model import Options, Target


@dataclass(frozen=True)
class Job:
    target: Target
    options: Options


def configure(words: Sequence[str] | None, python: str | None, **chosen: Any) -> Job:
    """The configuration here, under what the command line chose. `chosen` has the fields of `Options`, or None."""
    here = Path.cwd()
    settings = config.load(here)
    if python is not None:
        settings = replace(settings, python=os.path.abspath(python) if os.sep in python else python)
    options = replace(settings.options, **{name: value for name, value in chosen.items() if value is not None})
    return Job(settings.target(words or (), here), options)


@contextmanager
def failures_as(report_format: ReportFormat, command: str) -> Iterator[None]:
    """Where JSON was asked for, a failure is a JSON document too."""
    try:
        yield
    except Exception as error:
        if report_format is ReportFormat.JSON:
            from gradrepair.cli._console import emit
            from gradrepair.report.result_json import error_json

            emit(error_json(command, as_user_error(error)).encode())
        raise
