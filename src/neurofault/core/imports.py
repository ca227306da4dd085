"""Keeps the code of one folder apart from another's, though both may have a module of the same name.

Python has one table of modules for the process, so a folder's modules are put into it whenever its code runs: while
its model is made, in each pass, and when it is saved. They keep their own names, by which pickles refer to them.
"""

import pkgutil
import sys
import sysconfig
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

PREFIX = "neurofault_user_"  # starts the names that users' files are imported under

Modules = dict[str, ModuleType]

NEVER_HIDDEN = sys.stdlib_module_names | {"__main__", "neurofault", "numpy", "torch"}
INSTALLED = tuple(Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib"))

_lock = threading.RLock()
_open: list["Imports"] = []  # those whose code is running, the innermost last
_left: dict[str, tuple["Imports", ModuleType]] = {}  # by top-level name: what a folder has left in the table
_added: dict[str, "Imports"] = {}  # what a folder's code has added to `sys.path`
_latest: dict[tuple[Path, Path], "Imports"] = {}  # by folder and working directory


class Imports:
    """The modules that some code has imported from its folder, the working directory, and paths that it added.

    A module that the user has imported from the very same file is used as it is, unless `fresh`.
    """

    def __init__(self, folder: Path, working: Path, fresh: bool = False, paths: Collection[str] = ()) -> None:
        self.folder = folder
        self.working = working
        self.fresh = fresh
        self.paths = list(paths)
        self.modules: Modules = {}
        self.stamps: dict[str, tuple[int, int] | None] = {}
        # A file in a package also imports its neighbours by the package's name.
        self.homes = [folder]
        outside = _outside_package(folder)
        if outside != folder and not _is_installed(outside):
            self.homes.append(outside)

    @classmethod
    def of(cls, folder: Path) -> "Imports":
        """The folder's imports. Its last ones are used again if no file has changed.

        Some code cannot run twice, as it registers names.
        """
        key = (folder.resolve(), Path.cwd().resolve())
        imports = _latest.get(key)
        if imports is None or any(_stamp(file) != stamp for file, stamp in imports.stamps.items()):
            imports = cls(*key)
            _latest[key] = imports
        vars(imports).pop("provided", None)  # files may have been added since
        return imports

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process imports anew what it needs."""
        return Imports, (self.folder, self.working, self.fresh, self.paths)

    @cached_property
    def provided(self) -> dict[str, bool]:
        """The top-level names that the folder has, and for each whether it is a package without `__init__.py`."""
        homes = self._places()
        names = {part.name: True for home in homes for part in _folders_in(home)}
        names |= {module.name: False for module in pkgutil.iter_modules(list(map(str, homes)))}
        return {name: bare for name, bare in names.items() if name not in NEVER_HIDDEN}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Imports find this folder's code. Afterwards its modules stay, wherever they hide none of the user's."""
        with _lock:
            if _open and _open[-1] is self:
                yield
                return
            _open.append(self)
            try:
                with self._own_modules(), self._own_paths(), self._collecting():
                    yield
            finally:
                _open.pop()

    def afresh(self) -> "Imports":
        return Imports(self.folder, self.working, True, self.paths)

    def was_misled(self) -> bool:
        """Whether the code got one of the user's modules in place of its own, which lies on a path that it added."""
        if not self.paths:
            return False
        users_names = self.provided.keys() - self.modules.keys() - _owners().keys()
        files = [getattr(sys.modules[name], "__file__", None) for name in users_names if self._hides(name)]
        return not all(file and _is_installed(file) for file in files)

    def add(self, module: ModuleType) -> None:
        """Registers a module that is run from its file, and not imported. Call this while the imports are active."""
        self.modules[module.__name__] = module
        sys.modules[module.__name__] = module

    @contextmanager
    def _own_modules(self) -> Iterator[None]:
        """Puts this folder's modules into Python's table, and sets aside other folders' and those in their way."""
        owners = _owners()
        others_modules = _take({name for name, owner in owners.items() if owner is not self})
        wanted = {*self.provided, *self._tops()}
        users_modules = _take({name for name in wanted if name not in owners and self._hides(name)})
        sys.modules.update(self.modules)
        try:
            yield
        finally:
            _take({top_package(name) for name in users_modules})
            sys.modules.update(users_modules)
            _put_back_where_free(others_modules)
            for name in self._tops():
                if name not in users_modules:
                    _left[name] = (self, self.modules[name])

    def _hides(self, name: str) -> bool:
        """Whether the user's module of that name stands in the way of the folder's."""
        module = sys.modules.get(name)
        if module is None:
            return False
        if name in self.modules:
            return True
        if self.provided[name] and getattr(module, "__file__", None):
            return False  # Python prefers any module to a folder without `__init__.py`
        return self.fresh or not _lies_in(module, self._places())

    @contextmanager
    def _own_paths(self) -> Iterator[None]:
        """Puts this folder's paths first in `sys.path`, and leaves out those that other folders' code has added."""
        others = [entry for entry in sys.path if _added.get(entry, self) is not self]
        first = [*map(str, self.homes), *self.paths, str(self.working)]
        before = list(sys.path)
        during = first + [entry for entry in before if entry not in others]
        sys.path[:] = during
        try:
            yield
        finally:
            new = [entry for entry in dict.fromkeys(sys.path) if entry not in during]
            sys.path[:] = before + [entry for entry in new if entry not in before]
            _added.update({entry: self for entry in new if entry in self.paths})

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        """Takes note of the paths and modules that the code adds, apart from those of installed packages."""
        paths = list(sys.path)
        modules = sys.modules.copy()
        try:
            yield
        finally:
            added = [entry for entry in sys.path if entry not in paths and not _is_installed(entry)]
            if added:
                self.paths += added
                vars(self).pop("provided", None)
            if len(sys.modules) != len(modules):
                self._keep({name: module for name, module in sys.modules.copy().items() if name not in modules})

    def _keep(self, new: Modules) -> None:
        places = [place for place in (*self._places(), self.working) if not _is_installed(place)]
        tops = self._tops() | {name for name in new if "." not in name and _lies_in(new[name], places)}
        for name, module in new.items():
            if top_package(name) in tops:
                self.modules[name] = module
                file = getattr(module, "__file__", None)
                if file:
                    self.stamps[file] = _stamp(file)

    def _places(self) -> list[Path]:
        return [*self.homes, *(Path(entry).resolve() for entry in self.paths)]

    def _tops(self) -> set[str]:
        return {name for name in self.modules if "." not in name}


def _owners() -> dict[str, Imports]:
    """By top-level name, whose modules are in Python's table now. All others there are the user's."""
    return {name: owner for name, (owner, module) in _left.items() if sys.modules.get(name) is module}


def top_package(name: str) -> str:
    return name.partition(".")[0]


def _take(tops: Collection[str]) -> Modules:
    """Takes these packages out of Python's table, with all their modules."""
    # This runs in every pass. Single files need no search for their modules, and `startswith` makes that quick.
    if all(name in sys.modules and "__path__" not in getattr(sys.modules[name], "__dict__", {}) for name in tops):
        return {name: sys.modules.pop(name) for name in tops}
    starts = tuple(tops)
    similar = [name for name in list(sys.modules) if name.startswith(starts)]
    return {name: sys.modules.pop(name) for name in similar if top_package(name) in tops}


def _put_back_where_free(modules: Modules) -> None:
    """Puts packages back into Python's table, unless another of the same name is there."""
    free = {top_package(name) for name in modules if top_package(name) not in sys.modules}
    sys.modules.update({name: module for name, module in modules.items() if top_package(name) in free})


def _outside_package(folder: Path) -> Path:
    """The nearest folder, from this one upward, that is not a package."""
    for candidate in (folder, *folder.parents):
        if not (candidate / "__init__.py").exists():
            return candidate
    return folder


def _lies_in(module: ModuleType, folders: Collection[Path]) -> bool:
    attributes = getattr(module, "__dict__", {})  # some modules import things when asked for an attribute
    places = attributes.get("__path__") or [attributes.get("__file__")]
    return any(place and Path(place).parent.resolve() in folders for place in places)


def _is_installed(path: str | Path) -> bool:
    resolved = Path(path).resolve()
    return any(resolved.is_relative_to(folder) for folder in INSTALLED)


def _folders_in(folder: Path) -> list[Path]:
    with suppress(OSError):  # a worker on another machine does not have it
        return [part for part in folder.iterdir() if part.name.isidentifier() and part.is_dir()]
    return []


def _stamp(file: str) -> tuple[int, int] | None:
    """The time and the size of a file, by which a change shows."""
    with suppress(OSError):
        status = Path(file).stat()
        return status.st_mtime_ns, status.st_size
    return None
