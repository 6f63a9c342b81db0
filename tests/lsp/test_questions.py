"""Each answer to a question is an action of its own, and none is ever taken unasked."""

import pytest

from lsp.editor import span
from records import FIXTURES

pytestmark = pytest.mark.asyncio(loop_scope="module")
PROGRAM = (FIXTURES / "programs/centre_computed_once.py").read_text()


async def edits_on_offer(editor, uri):
    (diagnostic,) = await editor.diagnostics(uri)
    assert diagnostic.message.endswith("?")
    actions = await editor.actions(uri, diagnostic.range.start.line)
    assert not any(action.is_preferred for action in actions)
    return [action for action in actions if action.edit]


async def test_a_static_finding_has_an_action_for_each_meaning(editor, folder):
    (folder / "train.py").write_text(PROGRAM)
    uri = editor.open(folder / "train.py")
    keep, anew = await edits_on_offer(editor, uri)
    assert all(action.title.endswith("(not proven by a run)") for action in (keep, anew))
    assert keep.edit != anew.edit
    editor.apply(keep.edit)
    assert await editor.diagnostics(uri) == []


@pytest.mark.slow
async def test_after_a_run_each_proven_choice_is_an_action_until_the_text_changes(editor, folder):
    (folder / "train.py").write_text(PROGRAM)
    uri = editor.open(folder / "train.py")
    result = await editor.run(uri)
    assert (result["outcome"], result["edit"], editor.texts[uri]) == ("asked", None, PROGRAM)
    assert [choice["name"] for choice in result["choices"] if choice["edit"]] == ["held-constant", "recomputed"]
    actions = await edits_on_offer(editor, uri)
    assert [action.title.endswith("(proven by a run)") for action in actions] == [True, True]
    editor.type(uri, span(1), "\n")
    assert all("not proven" in action.title for action in await edits_on_offer(editor, uri))
