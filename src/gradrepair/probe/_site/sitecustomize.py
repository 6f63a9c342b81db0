"""Python imports this at start-up, because a run has this folder on PYTHONPATH. It loads the probe.

The interpreter need not have gradrepair installed, so the probe is loaded by its path, under a name of its own.
"""

import os
import sys

_PACKAGE = "_gradrepair"


def _load(name: str):  # type: ignore[no-untyped-def]  # `typing` is too slow to import in every Python process
    if _PACKAGE not in sys.modules:
        top = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
        # Empty packages: the real ones import what this Python may lack, and the probe needs only the model's facts.
        for package, folder in ((_PACKAGE, top), (f"{_PACKAGE}.model", os.path.join(top, "model"))):
            sys.modules[package] = type(sys)(package)
            sys.modules[package].__path__ = [folder]
    return __import__(f"{_PACKAGE}.probe.{name}", fromlist=["main"])


def serve() -> None:
    _load("launch.fork_server").main()


if "GRADREPAIR_RUN" in os.environ and sys.version_info >= (3, 9):  # any Python may be started in a run
    _run = _load("run").Run(os.environ["GRADREPAIR_RUN"])
    _load("warm.relay").hand_over(_run)
    _load("launch.boot").main(_run)
