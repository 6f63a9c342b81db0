"""The environment of a run."""

import os
from collections.abc import Mapping
from pathlib import Path

from gradrepair.model import Device, Options

SITE = Path(__file__).resolve().parent.parent / "probe" / "_site"

_FORCED = {
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONBREAKPOINT": "0",
    "MPLBACKEND": "agg",
    "NVIDIA_TF32_OVERRIDE": "0",  # its rounding would drown the differences that the proof looks for
    # Trial runs are no experiments. `probe/sending/trackers.py` sees to a mode or an address that is set in code.
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_TRACKING_URI": "mlruns",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_DEFAULTS = {
    "HF_HUB_DISABLE_XET": "1",  # so the Hub's downloads go through Python, where they can be told from uploads
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "FLASH_ATTENTION_DETERMINISTIC": "1",  # read by Transformers, for the flash-attn package
    "GOMP_SPINCOUNT": "5000",  # on a busy machine, idle OpenMP threads otherwise spin for longer than small ops take
    "KMP_BLOCKTIME": "1",
    # Each step makes and drops copies of all that it saves. glibc would hand those pages back, and fault them in anew.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_REMOVED = ("GRADREPAIR_RUN", "PYTHONINSPECT", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI")


def environment(options: Options, directory: Path, assigned: Mapping[str, str]) -> dict[str, str]:
    variables = {**_DEFAULTS, **os.environ, **assigned, **_FORCED}
    for name in _REMOVED:
        variables.pop(name, None)
    if not variables.get("PYTHONHASHSEED", "").isdigit():
        variables["PYTHONHASHSEED"] = "0"
    entries = variables["PYTHONPATH"].split(os.pathsep) if variables.get("PYTHONPATH") else []
    variables["PYTHONPATH"] = os.pathsep.join([str(SITE), *(os.path.abspath(directory / entry) for entry in entries)])
    if options.device is Device.CPU:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    return variables


def at_startup(variables: dict[str, str]) -> dict[str, str]:
    """Those that take effect as an interpreter starts, so that a fork cannot change them."""
    return {name: value for name, value in variables.items() if name.startswith(("PYTHON", "LD_", "LC_", "LANG"))}
