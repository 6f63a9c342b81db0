"""What each operation saves, as `tools/generate_operations.py` observed it in PyTorch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESULT = -1


@dataclass(frozen=True)
class Operation:
    name: str
    operands: tuple[tuple[int, str], ...]  # the position and keyword of each tensor argument
    saves: tuple[tuple[int, ...] | None, ...]  # by operand that requires grad: the operands saved; None: no gradient
    holds: bool  # it saves something, if only a temporary
    returns: Any  # "new", "index", "view", "parts", "input", or a list of those
    flag: int | None  # the position of its `inplace` argument
    autocast: bool  # under autocast it saves copies


def _operation(name: str, entry: dict[str, Any]) -> Operation:
    operands = tuple((position, keyword) for position, keyword in enumerate(entry["arguments"]) if keyword)
    index = {keyword: number for number, (_, keyword) in enumerate(operands)} | {"result": RESULT}
    saves = tuple(
        tuple(index[saved] for saved in entry["saves"][keyword]) if keyword in entry["saves"] else None
        for _, keyword in operands
    )
    return Operation(name, operands, saves, entry["holds"], entry["returns"], entry.get("flag"), "autocast" in entry)


OPERATIONS = {
    name: _operation(name, entry)
    for name, entry in json.loads(Path(__file__).with_name("operations.json").read_bytes()).items()
}
