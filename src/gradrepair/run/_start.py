"""How a program is started: warm, until a run shows that it has to be started in another way."""

import json
import os
import re
import sys
from dataclasses import dataclass, field, replace

from gradrepair.run._outcome import Reports
from gradrepair.run._packages import Imports
from gradrepair.run._servers import Settings

# How `device=0` and `Generator("cuda")` fail, before PyTorch calls anything that the stand-in could notice.
_NO_ACCELERATOR = "Cannot access accelerator"
_NO_GPU = re.compile(f"{_NO_ACCELERATOR}|without ATen_cuda|No CUDA GPUs are available|CUDA is not supported for")


@dataclass(frozen=True)
class Start:
    warm: bool = field(default_factory=lambda: sys.platform == "linux" and not os.environ.get("GRADREPAIR_COLD"))
    settings: Settings = ()  # what the program sets before it imports torch
    imports: Imports = ()  # what the server imports besides torch
    cuda_factories: bool = False
    cuda_indices: bool = False

    def after(self, reports: Reports, output: str, *, served: bool) -> "Start":
        """How to start again; equal to this if the run stands. Each change is for good, so this settles."""
        if "cuda-factories" in reports or (_NO_GPU.search(output) and not self.cuda_factories):
            return replace(self, cuda_factories=True)
        if _NO_ACCELERATOR in output and not self.cuda_indices:  # the factories were not enough: `torch.device(0)`
            return replace(self, cuda_indices=True)
        if "no-warden" in reports and self.imports:  # they have kept functions that are not redirected
            return replace(self, imports=())
        if not self.warm or (served and "cold" not in reports and "settings" not in reports):
            return self
        if "settings" in reports and not self.settings:
            return replace(self, settings=tuple(sorted(json.loads(reports["settings"][0]).items())))
        return replace(self, imports=()) if self.imports else replace(self, warm=False)
