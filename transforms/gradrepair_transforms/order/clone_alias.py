"""Write into a copy, where a second name would change a tensor for good.

After `patched = image`, the write `patched += delta` changes `image` itself, which then keeps this iteration's graph
and this iteration's `delta`. With `patched = image.clone()`, each iteration starts from the image as it was.
"""

import ast
from collections.abc import Iterator

from gradrepair.analysis.carried_state import CarriedState
from gradrepair.analysis.fresh_starts import start_of
from gradrepair.model import Candidate, Fault, Idiom, Reading
from gradrepair.source import Rewrite, Workspace


def propose(fault: Fault, workspace: Workspace) -> Iterator[Candidate]:
    start = start_of(CarriedState(fault, workspace))
    if start is None or not start.cloned:
        return
    place, name = start.place, start.cloned
    rewrite, summary = Rewrite(place.unit), f"make {name} a copy"
    for definition in place.flow.definitions(place.statement, name):
        match definition:
            case ast.Assign(targets=[ast.Name(id=target)], value=ast.Name() | ast.Attribute() | ast.Subscript()):
                if target == name:
                    rewrite.call_method(definition.value, ".clone()")
    yield Candidate(summary, (rewrite.edit(),), Reading.RESET)
    rewrite = Rewrite(place.unit)
    rewrite.insert_before(place.statement, f"{name} = {name}.clone()")
    yield Candidate(f"{summary} before the write", (rewrite.edit(),), Reading.RESET, Idiom.UNUSUAL)
