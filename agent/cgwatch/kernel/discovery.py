"""Keeps up with the cgroup tree, listing again only the directories that inotify names."""

import errno
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

from cgwatch.kernel.layout import Layout
from cgwatch.kernel.native import Inotify
from cgwatch.kernel.tree import find_cgroups
from cgwatch.model.cgroup import Cgroup

_RELIST_S = 300.0  # a safety net under inotify
_YOUNG_S = 15.0  # crun makes its child just after the container's cgroup; containers are not watched
_MAX_WATCH_PAUSE_S = 600.0
_ABSENT = (errno.ENOENT, errno.ENODEV, errno.ENOTDIR, errno.EACCES)


@dataclass(slots=True)
class _Listing:
    watch: int | None
    children: dict[str, int] | None = None  # None when it has to be listed again


class Discovery:
    def __init__(self, layout: Layout, with_units: bool) -> None:
        self._top = str(layout.main)
        self._root_inode = os.stat(self._top).st_ino
        self._with_units = with_units
        self._polls = not layout.live  # inotify misses what another machine does to a mounted directory
        self._inotify = Inotify()
        self._listings: dict[int, _Listing] = {}  # these three are by inode
        self._inners: dict[int, int | None] = {}
        self._young: dict[int, tuple[str, float]] = {}
        self._visited: set[int] = set()
        self._now_s = 0.0
        self._relist_s: float | None = None
        self._settled = False
        self._watch_pause_s = 0.0
        self._watch_again_s = -math.inf
        self.cgroups: dict[str, Cgroup] = {}  # by real path

    def refresh(self, now_s: float) -> bool:
        """Whether `cgroups` changed. After an OSError or a UserError it is as it was, and the next call tries again."""
        self._now_s = now_s
        self._take_news()
        if self._settled:
            return False
        self._visited.clear()
        try:
            found = find_cgroups(self, self._root_inode, self._with_units)
        finally:
            self._forget_unvisited()
        self._relist_s = self._relist_s or now_s + _RELIST_S
        self._settled = all(listing.watch is not None for listing in self._listings.values())
        if self._settled:
            self._watch_pause_s = 0.0
        self._visited = set()
        if found == self.cgroups:
            return False
        # Keep the old objects: the engine holds them too.
        self.cgroups = {path: old if (old := self.cgroups.get(path)) == new else new for path, new in found.items()}
        return True

    def children(self, path: str, inode: int) -> Mapping[str, int]:
        self._visited.add(inode)
        listing = self._listings.setdefault(inode, _Listing(None))
        if listing.watch is None:
            listing.watch, listing.children = self._watch(path), None  # before listing: no gap
        if listing.children is None:
            listing.children = _list_directories(self._top + path)
        return listing.children

    def inner(self, path: str, inode: int) -> int | None:
        self._visited.add(inode)
        if inode not in self._inners:
            self._inners[inode] = self._find_inner(path)
            known = self.cgroups.get(path)
            if self._inners[inode] is None and (known is None or known.id != inode):
                self._young[inode] = (path, self._now_s + _YOUNG_S)
        return self._inners[inode]

    def close(self) -> None:
        self._inotify.close()

    def _watch(self, path: str) -> int | None:
        """After a refusal, asks ever more rarely: SELinux logs each one. Unwatched directories are listed each time."""
        if self._now_s < self._watch_again_s:
            return None
        watch = self._inotify.watch(self._top + path)
        if watch is None and os.path.isdir(self._top + path):
            self._watch_pause_s = min(2 * self._watch_pause_s or 2.0, _MAX_WATCH_PAUSE_S)
            self._watch_again_s = self._now_s + self._watch_pause_s
        return watch

    def _take_news(self) -> None:
        fired = self._inotify.fired()
        is_due = self._relist_s is not None and self._now_s >= self._relist_s
        if is_due or self._polls or Inotify.OVERFLOW in fired:
            fired = {listing.watch for listing in self._listings.values() if listing.watch is not None}
            self._inners.clear()
            self._relist_s = None
        if fired:
            for listing in self._listings.values():
                if listing.watch in fired:
                    listing.children = None
                    self._settled = False
        for inode, (path, until_s) in list(self._young.items()):
            if (inner := self._find_inner(path)) is not None:
                self._inners[inode] = inner
                self._settled = False
            if inner is not None or self._now_s >= until_s:
                del self._young[inode]

    def _forget_unvisited(self) -> None:
        gone = [self._listings.pop(inode) for inode in self._listings.keys() - self._visited]
        # A path that was made again between two looks leaves two listings with one watch.
        for watch in {each.watch for each in gone} - {each.watch for each in self._listings.values()}:
            if watch is not None:
                self._inotify.unwatch(watch)
        for inode in self._inners.keys() - self._visited:
            del self._inners[inode]
            self._young.pop(inode, None)

    def _find_inner(self, path: str) -> int | None:
        try:
            return os.stat(f"{self._top}{path}/container").st_ino
        except OSError:
            return None


def _list_directories(path: str) -> dict[str, int]:
    # Inodes come from stat, as the reader's do: an overlay's listing may give others.
    found = {}
    try:
        with os.scandir(path) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError as error:
        if error.errno not in _ABSENT:
            raise  # such as EMFILE, which must not look like an empty directory
        return {}
    for name in names:
        try:
            found[name] = os.stat(f"{path}/{name}").st_ino
        except OSError:
            continue  # removed just now
    return found
