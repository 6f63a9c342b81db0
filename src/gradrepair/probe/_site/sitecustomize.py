"""Python imports this at start-up, because a run has this folder on PYTHONPATH. It loads the probe.

The interpreter need not have gradrepair installed, so the probe is loaded by its path, under a name of its own.
"""

import os
import sys

_PACKAGE = "_gradrepair_probe"


def _load(name: str):  # type: ignore[no-untyped-def]  # `typing` is too slow to import in every Python process
    if _PACKAGE not in sys.modules:
        package = type(sys)(_PACKAGE)
        package.__path__ = [os.path.dirname(os.path.dirname(os.path.abspath(__file__)))]
        sys.modules[_PACKAGE] = package
    return __import__(f"{_PACKAGE}.{name}", fromlist=["main"])


def serve() -> None:
    _load("launch.fork_server").main()


if "GRADREPAIR_RUN" in os.environ and sys.version_info >= (3, 9):  # any Python may be started in a run
    _run = _load("run").Run(os.environ["GRADREPAIR_RUN"])
    _load("warm.relay").hand_over(_run)
    _load("launch.boot").main(_run)
