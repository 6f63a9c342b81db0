"""Builds build/gpu-kit/: gradrepair, its dependencies and its GPU tests, for an x86-64 machine with no network."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
KIT = ROOT / "build" / "gpu-kit"
MOST_BYTES = 30 * 10**6
TARGET = ("--python-version=3.12", "--platform=manylinux_2_28_x86_64", "--platform=manylinux2014_x86_64")
TEST_FOLDERS = ("accelerator", "platforms")


def pip(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def install_packages(folder: Path) -> None:
    """Installs from a wheel, whose metadata is how gradrepair finds its transforms."""
    options = (*TARGET, "--only-binary=:all:", "--no-compile", "--no-warn-conflicts", "--target", folder)
    with tempfile.TemporaryDirectory() as wheels:
        pip("wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels, ROOT)
        pip("install", *options, "--constraint", ROOT / "constraints.txt", *Path(wheels).glob("*.whl"))
    # Without dependencies, so that the machine's own pytest runs.
    pip("install", *options, "--constraint", ROOT / "constraints.txt", "--no-deps", "pytest-xdist", "execnet")
    shutil.rmtree(folder / "bin")  # scripts that name this machine's interpreter
    # To save room: pytest brings Pygments, and PyYAML works without its compiled part.
    for unneeded in sorted([*folder.glob("libcst/**/tests"), *folder.glob("pygments*")], reverse=True):
        shutil.rmtree(unneeded)
    for unneeded in (*folder.glob("*.dist-info/direct_url.json"), *folder.glob("yaml/*.so")):
        unneeded.unlink()
    shutil.copy(folder / "gradrepair" / "__main__.py", folder)


def copy_folder(source: Path, target: Path, *left_out: str) -> None:
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__", *left_out))


def main() -> None:
    shutil.rmtree(KIT, ignore_errors=True)
    copy_folder(HERE, KIT, "build.py")
    install_packages(KIT / "packages")
    copy_folder(ROOT / "fixtures", KIT / "fixtures")
    for name in TEST_FOLDERS:
        copy_folder(ROOT / "tests" / name, KIT / "tests" / name)
    for helper in (ROOT / "tests").glob("*.py"):
        if not helper.name.startswith("test_"):
            shutil.copy(helper, KIT / "tests")
    size = sum(512 * path.stat().st_blocks for path in KIT.rglob("*"))
    print(f"{KIT.relative_to(ROOT)}: {size / 10**6:.1f} MB on disk")
    if size > MOST_BYTES:
        sys.exit(f"the kit must stay under {MOST_BYTES // 10**6} MB")


if __name__ == "__main__":
    main()
