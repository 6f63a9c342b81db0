"""The file functions of `os`, acting on a `Layer`."""

from __future__ import annotations

import errno
import os
import posix
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ._layer import DIRECT, Layer, copy_whole, error

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_READERS = ("stat", "access", "statvfs", "getxattr", "listxattr", "lstat", "readlink")
_CHANGERS = ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr", "chflags", "lchown", "lchmod")
_CREATORS = ("mkdir", "mkfifo", "mknod")
_HELD_READERS = ("stat", "lstat", "access", "readlink")  # which the warden would redirect a second time
_NEVER_FOLLOW = ("lstat", "readlink", "lchown", "lchmod")
_OWN = (
    *("open", "listdir", "scandir", "unlink", "remove", "rmdir", "rename", "replace", "symlink", "link", "chdir"),
    *("getcwd", "access", "fchmod", "fchown"),
)
NAMES = tuple(name for name in dict.fromkeys((*_READERS, *_CHANGERS, *_CREATORS, *_OWN)) if hasattr(os, name))


class Functions:
    def __init__(self, layer: Layer) -> None:
        self._layer = layer
        self._opened: dict[int, str] = {}  # the path of each descriptor, for `dir_fd=`

    def by_name(self) -> dict[str, Callable[..., Any]]:
        return {name: getattr(self, name) if name in _OWN else self._on_one_path(name) for name in NAMES}

    def _path(self, path: Any, dir_fd: int | None = None) -> str:
        if isinstance(path, int):
            return self._opened.get(path) or _path_of(path)
        name = os.fsdecode(path)
        return name if dir_fd is None else os.path.join(self._path(dir_fd), name)

    def _on_one_path(self, name: str) -> Callable[..., Any]:
        function = getattr(posix, name)

        def redirected(path: Any = ".", *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
            if isinstance(path, int):
                # `truncate` needs a descriptor that was opened for writing, which is redirected already.
                target = self._changeable(path) if name in _CHANGERS and name != "truncate" else path
                return None if target is None else function(target, *args, **kwargs)
            path = self._path(path, dir_fd)
            if name in _CREATORS:
                return function(self._layer.new(path), *args, **kwargs)
            follow = kwargs.get("follow_symlinks", name not in _NEVER_FOLLOW)
            _, current = self._layer.existing(path, follow)
            if name in _HELD_READERS:
                return function(current, *args, dir_fd=DIRECT, **kwargs)
            return function(current if name in _READERS else self._layer.writable(path, follow=follow), *args, **kwargs)

        return redirected

    def _changeable(self, descriptor: int) -> int | str | None:
        """One opened for reading is the user's own file, so its copy takes the change. None if that is gone."""
        status = posix.fstat(descriptor)
        if not status.st_nlink or not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            return descriptor
        actual = _path_of(descriptor)
        if self._layer.is_exempt(actual):
            return descriptor
        for path in (actual, self._opened.get(descriptor, actual)):
            if self._layer.find(path).real == actual:
                return self._layer.writable(path)
        return None

    def fchmod(self, fd: int, mode: int) -> None:
        self._on_one_path("chmod")(fd, mode)

    def fchown(self, fd: int, uid: int, gid: int) -> None:
        self._on_one_path("chown")(fd, uid, gid)

    def access(self, path: Any, mode: int, *, dir_fd: int | None = None, **kwargs: Any) -> bool:
        try:
            return bool(self._on_one_path("access")(path, mode, dir_fd=dir_fd, **kwargs))
        except OSError:
            return False

    def open(self, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        path, follow = self._path(path, dir_fd), not flags & os.O_NOFOLLOW
        if flags & os.O_CREAT and flags & os.O_EXCL:
            actual = self._layer.new(path)
        elif flags & WRITING:
            actual = self._layer.writable(path, keep=not flags & os.O_TRUNC, follow=follow)
        else:
            actual = self._layer.existing(path, follow)[1]
        descriptor = posix.open(actual, flags, mode, dir_fd=DIRECT)
        self._opened[descriptor] = path if os.path.isabs(path) else os.path.join(self.getcwd(), path)
        return descriptor

    def listdir(self, path: Any = None) -> list[Any]:
        return [entry.name for entry in self.scandir(path)]

    def scandir(self, path: Any = None) -> _Entries:
        path = "." if path is None else path
        folder = self._path(path)
        shown = "" if isinstance(path, int) else os.fspath(path)
        return _Entries([_Entry(shown, folder, *entry) for entry in self._layer.entries(folder).items()])

    def unlink(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._layer.remove(self._path(path, dir_fd), folder=False)

    def rmdir(self, path: Any, *, dir_fd: int | None = None) -> None:
        self._layer.remove(self._path(path, dir_fd), folder=True)

    def rename(self, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None) -> None:
        self._layer.rename(self._path(src, src_dir_fd), self._path(dst, dst_dir_fd))

    remove, replace = unlink, rename

    def symlink(self, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None) -> None:
        posix.symlink(src, self._layer.new(self._path(dst, dir_fd)))

    def link(self, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, **options: Any) -> None:
        self._layer.existing(self._path(src, src_dir_fd))
        source, target = self._layer.writable(self._path(src, src_dir_fd)), self._layer.new(self._path(dst, dst_dir_fd))
        try:
            posix.link(source, target)
        except OSError as refusal:
            if refusal.errno != errno.EXDEV:  # as under Landlock's first version
                raise
            copy_whole(source, target)

    def chdir(self, path: Any) -> None:
        place, current = self._layer.existing(self._path(path))
        if not stat.S_ISDIR(posix.stat(current, dir_fd=DIRECT).st_mode):
            raise error(errno.ENOTDIR, place.path)
        posix.chdir(place.path if place.real == place.path else self._layer.writable(place.path))

    def getcwd(self) -> str:
        return self._layer.current_folder()


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return posix.readlink(f"/proc/self/fd/{descriptor}")


class _Entry:
    """As `os.DirEntry`, which cannot be constructed."""

    def __init__(self, shown: Any, folder: str, name: str, current: str) -> None:
        self.name: Any = os.fsencode(name) if isinstance(shown, bytes) else name
        self.path = os.path.join(shown, self.name)
        self._whole, self._current = os.path.join(folder, name), current

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        status = posix.lstat(self._current, dir_fd=DIRECT)
        return os.stat(self._whole) if follow_symlinks and stat.S_ISLNK(status.st_mode) else status

    def _is(self, test: Callable[[int], bool], follow_symlinks: bool) -> bool:
        try:
            return test(self.stat(follow_symlinks=follow_symlinks).st_mode)
        except OSError:
            return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISDIR, follow_symlinks)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._is(stat.S_ISREG, follow_symlinks)

    def is_symlink(self) -> bool:
        return self._is(stat.S_ISLNK, False)

    def is_junction(self) -> bool:
        return False

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino


class _Entries(Iterator[_Entry]):
    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Entries:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
