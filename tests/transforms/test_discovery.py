"""Finding the transforms, with plug-ins that are installed in a folder of the test's own."""

from importlib.metadata import EntryPoint

import pytest

from gradrepair import transform
from gradrepair.model import Fault, FaultKind, GradrepairError
from gradrepair.source import Workspace
from records import BUILT_IN

PROPOSES_NOTHING = "def propose(fault, workspace):\n    return []\n"


@pytest.fixture(autouse=True)
def not_cached():
    transform.installed.cache_clear()
    yield
    transform.installed.cache_clear()


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    def install(module, source):
        (tmp_path / f"{module}.py").write_text(source)
        metadata = tmp_path / "plug_in-1.dist-info"
        metadata.mkdir()
        (metadata / "entry_points.txt").write_text(f"[gradrepair.transforms]\nmine = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def names():
    return [found.name for found in transform.installed()]


def test_a_plug_in_joins_the_built_in_transforms(plug_in):
    plug_in("my_edit", PROPOSES_NOTHING)
    assert names() == sorted([*BUILT_IN, "my-edit"])


def test_a_plug_in_may_not_take_the_name_of_a_built_in_transform(plug_in):
    plug_in("copy_tensor", PROPOSES_NOTHING)
    with pytest.raises(GradrepairError, match="two transforms are named copy-tensor"):
        names()


def test_an_install_without_transforms_is_an_error(monkeypatch):
    monkeypatch.setattr(transform, "entry_points", lambda group: [])
    with pytest.raises(GradrepairError, match="no transform is installed"):
        names()


def test_built_in_transforms_that_do_not_load_are_an_error(monkeypatch):
    broken = EntryPoint("builtin", "gradrepair_transforms:missing", "gradrepair.transforms")
    monkeypatch.setattr(transform, "entry_points", lambda group: [broken])
    with pytest.raises(AttributeError):
        names()


def test_a_plug_in_that_does_not_load_is_left_out_with_a_warning(plug_in, caplog):
    plug_in("broken_edit", "raise ValueError('at import')")
    assert names() == BUILT_IN
    assert "broken_edit could not be loaded: ValueError('at import')" in caplog.text
    caplog.clear()


def test_a_transform_that_crashes_is_passed_over_with_a_warning(plug_in, caplog, tmp_path):
    plug_in("crashing_edit", "def propose(fault, workspace):\n    raise KeyError('line')\n")
    assert transform.propose(Fault(FaultKind.OVERWRITTEN, None), Workspace(tmp_path), ["crashing-edit"]) == []
    assert "the transform crashing-edit failed: KeyError('line')" in caplog.text
    caplog.clear()
