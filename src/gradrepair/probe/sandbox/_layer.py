"""A copy-on-write view of the file system, kept in two folders so that all of a run's processes share it.

`written` mirrors the tree and holds what the run wrote. `moved` mirrors it too, and marks each path that no longer
shows the real one: the mark is empty if that was deleted, and otherwise names the real path that was renamed to it.
"""

from __future__ import annotations

import contextlib
import errno
import os
import posix
import stat
from typing import NamedTuple

from ..run import Run

_MARK = "/.gradrepair-shows"
_KERNEL_FOLDERS = ("/dev/", "/proc/", "/sys/")
_MOST_LINKS = 40
DIRECT = 2**30  # as `dir_fd`, which an absolute path ignores, it asks the warden for the real file


class Place(NamedTuple):
    path: str  # as the program knows it: absolute, with links resolved
    real: str | None  # the user's file that shows there unless one was written
    current: str | None  # where its content is now; None if there is none


def error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _mode(path: str | None) -> int:
    """0 if nothing is there. This module calls `posix`, because the functions of `os` are the redirected ones."""
    try:
        return 0 if path is None else posix.lstat(path, dir_fd=DIRECT).st_mode
    except OSError:
        return 0


def exists(path: str) -> bool:
    return bool(_mode(path))


def _open(path: str, flags: int) -> int:
    return posix.open(path, flags, 0o666, dir_fd=DIRECT)


def _names(folder: str) -> list[str]:
    descriptor = _open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return posix.listdir(descriptor)
    finally:
        posix.close(descriptor)


def _make_folders(path: str) -> None:
    if not _mode(path):
        _make_folders(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            posix.mkdir(path)


def _delete(path: str) -> None:
    if stat.S_ISDIR(_mode(path)):
        for name in _names(path):
            _delete(f"{path}/{name}")
        posix.rmdir(path)
    elif _mode(path):
        posix.unlink(path)


def _copy(source: str, target: str) -> None:
    with open(source, "rb", opener=_open) as reading, open(target, "wb", opener=_open) as writing:
        while chunk := reading.read(2**20):
            writing.write(chunk)


def _move(source: str, target: str) -> None:
    """Landlock's first version refuses every rename from one folder to another."""
    try:
        posix.rename(source, target)
    except OSError as refusal:
        if refusal.errno != errno.EXDEV:
            raise
        beside = f"{target}.moving-{os.getpid()}"
        copy_whole(source, beside)
        posix.rename(beside, target)
        _delete(source)


def copy_whole(source: str, target: str) -> None:
    """Copy a file, a link or a tree, with its modes and times."""
    status = posix.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        return posix.symlink(posix.readlink(source), target)
    if stat.S_ISDIR(status.st_mode):
        posix.mkdir(target)
        for name in _names(source):
            copy_whole(f"{source}/{name}", f"{target}/{name}")
    else:
        _copy(source, target)
    posix.chmod(target, stat.S_IMODE(status.st_mode))
    return posix.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


class Layer:
    def __init__(self, run: Run) -> None:
        self.written, self._moved = run.written, f"{run.private}/moved"
        self._scratch = (f"{run.private}/", f"{run.folder}/")
        _make_folders(self.written)

    def is_exempt(self, path: str) -> bool:
        """Whether the path is written for real: scratch space and devices."""
        path += "/"
        return path.startswith(self._scratch) or (path.startswith(_KERNEL_FOLDERS) and not path.startswith("/dev/shm/"))

    def current_folder(self) -> str:
        return posix.getcwd().removeprefix(self.written) or "/"

    def find(self, path: str, follow: bool = True) -> Place:
        if not path:
            raise error(errno.ENOENT, path)
        pending = (path if path.startswith("/") else f"{self.current_folder()}/{path}").split("/")[::-1]
        trail, links = [Place("", "", "/")], 0
        while pending:
            name = pending.pop()
            if name == ".." and len(trail) > 1:
                trail.pop()
            if name in ("", ".", ".."):
                continue
            place = self._child(trail[-1], name)
            is_kernel_link = place.path.startswith("/proc/")  # only the kernel can follow /proc/self/fd/1
            if place.current and stat.S_ISLNK(_mode(place.current)) and (follow or pending) and not is_kernel_link:
                links += 1
                if links > _MOST_LINKS:
                    raise error(errno.ELOOP, path)
                target = posix.readlink(place.current, dir_fd=DIRECT)
                pending.extend(target.split("/")[::-1])
                del trail[1 if target.startswith("/") else len(trail) :]
            else:
                trail.append(place)
        return trail[-1] if len(trail) > 1 else Place("/", "/", "/")

    def _child(self, parent: Place, name: str) -> Place:
        path = f"{parent.path.rstrip('/')}/{name}"
        if self.is_exempt(path):
            return Place(path, None, path if _mode(path) else None)
        above = parent.path if self.is_exempt(parent.path) else parent.real
        real = None if above is None else f"{above.rstrip('/')}/{name}"
        if _mode(self._moved + path + _MARK):
            with open(self._moved + path + _MARK, "rb", opener=_open) as mark:
                real = os.fsdecode(mark.read()) or None
        real = real if _mode(real) else None
        return Place(path, real, self.written + path if _mode(self.written + path) else real)

    def existing(self, path: str, follow: bool = True) -> tuple[Place, str]:
        place = self.find(path, follow)
        if place.current is None:
            raise error(errno.ENOENT, path)
        return place, place.current

    def entries(self, path: str) -> dict[str, str]:
        """What a folder holds: each name, and where its content is."""
        folder, current = self.existing(path)
        names = set(_names(current))
        if self.is_exempt(folder.path):
            return {name: f"{current}/{name}" for name in sorted(names)}
        for source in (folder.real, self._moved + folder.path):
            if source is not None and stat.S_ISDIR(_mode(source)):
                names.update(_names(source))
        places = {name: self._child(folder, name) for name in sorted(names - {_MARK[1:]})}
        return {name: place.current for name, place in places.items() if place.current is not None}

    def is_mixed(self, folder: Place) -> bool:
        """Whether no one real folder has just the entries of this one."""
        return exists(self._moved + folder.path) or (folder.real is not None and folder.current != folder.real)

    def new(self, path: str) -> str:
        """Where to create something that must not exist yet."""
        place = self.find(path, follow=False)
        if place.current is not None:
            raise error(errno.EEXIST, path)
        return self._slot(place)

    def writable(self, path: str, *, keep: bool = True, follow: bool = True) -> str:
        """Where to change or create a file. The user's is copied there first, if its content is to be kept."""
        place = self.find(path, follow)
        mode = _mode(place.current)
        if place.current is not None and not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)):
            return place.current  # a pipe or a socket
        slot = self._slot(place)
        if place.current is None or place.current == slot:
            return slot
        if stat.S_ISDIR(mode):
            _make_folders(slot)
        elif stat.S_ISLNK(mode):
            posix.symlink(posix.readlink(place.current, dir_fd=DIRECT), slot)
        else:
            _copy(place.current if keep else os.devnull, slot)
            posix.chmod(slot, stat.S_IMODE(mode))
        return slot

    def _slot(self, place: Place) -> str:
        if self.is_exempt(place.path):
            return place.path
        parent = self.find(os.path.dirname(place.path))
        if not stat.S_ISDIR(_mode(parent.current)):
            raise error(errno.ENOTDIR if parent.current else errno.ENOENT, place.path)
        _make_folders(self.written + parent.path)
        return self.written + place.path

    def remove(self, path: str, *, folder: bool) -> None:
        place, current = self.existing(path, follow=False)
        if stat.S_ISDIR(_mode(current)) != folder:
            raise error(errno.ENOTDIR if folder else errno.EISDIR, path)
        if folder and self.entries(path):
            raise error(errno.ENOTEMPTY, path)
        self._forget(place)

    def _forget(self, place: Place) -> None:
        if self.is_exempt(place.path):
            _delete(place.path)
            return
        _delete(self.written + place.path)
        if place.real is not None:
            _delete(self._moved + place.path)
            self._show(place.path, "")

    def _show(self, path: str, real: str) -> None:
        _make_folders(self._moved + path)
        with open(self._moved + path + _MARK, "wb", opener=_open) as mark:
            mark.write(os.fsencode(real))

    def rename(self, source: str, target: str) -> None:
        """The user's file stays where it is, and is shown under the new name."""
        (old, current), new = self.existing(source, follow=False), self.find(target, follow=False)
        if old.path == new.path:
            return
        if new.path.startswith(old.path + "/"):
            raise error(errno.EINVAL, target)
        if self.is_exempt(new.path) and old.real is not None:
            raise error(errno.EXDEV, target)
        slot = self._slot(new)
        is_folder = stat.S_ISDIR(_mode(current))
        if new.current is not None and (is_folder or new.real or current == old.real):  # else it is replaced at once
            self.remove(target, folder=is_folder)
        if current != old.real:
            _move(current, slot)
        if old.real is not None:
            _delete(self._moved + new.path)
            if _mode(self._moved + old.path):
                _make_folders(os.path.dirname(self._moved + new.path))
                _move(self._moved + old.path, self._moved + new.path)
            self._show(new.path, old.real)
            self._show(old.path, "")
