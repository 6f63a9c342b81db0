"""Reads the traces that the probe writes."""

import base64
import json
from array import array
from functools import cache
from typing import TYPE_CHECKING

from gradrepair.probe.records import Trace

if TYPE_CHECKING:
    from cattrs import Converter


def read_trace(content: bytes) -> Trace:
    return _converter().structure(json.loads(content), Trace)


@cache
def _converter() -> "Converter":
    from cattrs import Converter  # slow to import, and the server has to start first

    converter = Converter(forbid_extra_keys=True, detailed_validation=False)
    converter.register_structure_hook(array, lambda encoded, _: array("d", base64.b64decode(encoded)))
    return converter
