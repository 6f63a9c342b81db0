"""Makes sure, beside a job's first run, that the probe works with the user's Python and PyTorch."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from gradrepair.model import GradrepairError
from gradrepair.run._launcher import Launcher
from gradrepair.run._outcome import Platform, ProbeFailure
from gradrepair.run._self_check import SAMPLE, Unsupported, judge


@contextmanager
def checking_support(launcher: Launcher) -> Iterator[None]:
    """Around the first run. `Unsupported` takes the place of whatever that run came to, since it explains that too."""
    abandoned = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        likeliest = None if launcher.checked else pool.submit(_check, launcher, launcher.interpreter, (), abandoned)
        try:
            try:
                yield
            except GradrepairError as error:
                if likeliest is not None and isinstance(unsupported := likeliest.exception(), Unsupported):
                    raise unsupported from error
                raise
            if likeliest is not None:
                likeliest.result()
        finally:
            abandoned.set()
    for platform in list(launcher.platforms):  # a script may start another Python than the one that we expected
        if platform not in launcher.checked:
            _check(launcher, platform.executable, (str(Path(platform.torch_folder).parent),), threading.Event())


def _check(launcher: Launcher, python: str, paths: tuple[str, ...], abandoned: threading.Event) -> None:
    folder = Path(tempfile.mkdtemp(prefix="sample-", dir=launcher.scratch))
    script = shutil.copy(SAMPLE, folder)  # inside the probe's folder, its lines would not count as a user's
    with launcher.beside(Path(script), paths, python) as sample:
        try:
            outcome = sample.run({}, {}, cancelled=abandoned.is_set)
        except ProbeFailure as failure:
            raise Unsupported(_releases(sample.platforms, python), failure.cause, failure.output) from None
        if sample.platforms:  # else that Python has no PyTorch, and the program will not run with it either
            judge(outcome, _releases(sample.platforms, python))
            launcher.checked.update(sample.platforms)


def _releases(platforms: set[Platform], python: str) -> str:
    return next((platform.releases for platform in platforms), python)
