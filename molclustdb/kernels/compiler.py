"""The decorators that compile kernels, and the disk cache of their machine code."""

import hashlib
import pickle
import re
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import caching, config, event

from molclustdb import progress

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime there is no reference counting, which otherwise dominates calls that pass many arrays.
JIT_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
KERNELS: list[Any] = []

KERNEL_DIRECTORY = Path(__file__).parent
CACHE_DIRECTORY = Path(config.CACHE_DIR or platformdirs.user_cache_dir("molclustdb"))
# Kernel modules import each other in this form only, which a test enforces. Parsing them would slow start-up.
KERNEL_IMPORT_PATTERN = re.compile(rb"from molclustdb\.kernels\.([\w.]+) import")

# numba compiles an inline function once per literal argument and integer width. Casting the argument prevents both.
int64: Any = np.int64


@cache
def compute_source_digest(source_path: Path) -> str:
    """Hash the kernel module at `source_path` and, transitively, the kernel modules that it imports.

    numba's own cache key misses an edit to an inline function in another file. Its version is part of the digest so
    that environments with different versions do not overwrite each other's cache entries.
    """
    source = source_path.read_bytes()
    digest = hashlib.sha256(numba.__version__.encode() + source)
    for module_name in KERNEL_IMPORT_PATTERN.findall(source):
        imported_path = KERNEL_DIRECTORY.joinpath(*module_name.decode().split(".")).with_suffix(".py")
        digest.update(compute_source_digest(imported_path).encode())
    return digest.hexdigest()[:16]


class _InTreeLocator(caching.InTreeCacheLocator):
    """Caches in the package's `__pycache__`. Entries are valid while the source digest is unchanged."""

    def get_source_stamp(self) -> str:
        return compute_source_digest(Path(self._py_file))


class _UserCacheLocator(_InTreeLocator):
    """Caches in `CACHE_DIRECTORY`, where all installations with the same source share an entry."""

    def get_cache_path(self) -> str:
        return str(CACHE_DIRECTORY / f"{Path(self._py_file).stem}-{self.get_source_stamp()}")


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_UserCacheLocator, _InTreeLocator)  # numba uses the first whose directory is writable


class _CheckedCacheFile(caching.IndexDataCacheFile):
    """Treats a damaged index or entry as a cache miss. Entries have a checksum, as damaged machine code can crash."""

    def _load_index(self) -> Any:
        with suppress(Exception):  # unpickling damaged data can raise any exception
            return dict(super()._load_index())
        return {}

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            checksum, payload = super().load(key)
            if checksum == zlib.crc32(payload):
                stored_key, data = pickle.loads(payload)
                # Processes that save at the same time can give one file name to different signatures.
                return data if stored_key == key else None
        return None

    def save(self, key: Any, data: Any) -> None:
        payload = self._dump((key, data))
        with suppress(OSError):  # with a full disk, the kernel still runs
            super().save(key, (zlib.crc32(payload), payload))


class _KernelCache(caching.FunctionCache):
    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedCacheFile(self._cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Load cached code without initialising numba's compiler, which takes a quarter of a small command's time."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Function) -> Function:
    """Declare `function` as a kernel that Python calls. Its first call compiles it or loads it from the cache."""
    dispatcher = numba.njit(**JIT_OPTIONS)(function)
    with suppress(RuntimeError):  # no cache directory is writable, so each process compiles the kernel
        dispatcher._cache = _KernelCache(function)
    KERNELS.append(dispatcher)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Declare `function` as callable from kernels only. LLVM inlines it, which compiles faster than numba's inliner."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **JIT_OPTIONS)(function))


def is_compiled(function: Callable[..., Any]) -> bool:
    """Test whether this process or the disk cache has machine code for the kernel `function`."""
    dispatcher: Any = function
    cache_directory = dispatcher._cache.cache_path
    return bool(dispatcher.overloads or (cache_directory and any(Path(cache_directory).glob(f"*{function.__name__}*"))))


class _CompilationProgressListener(event.Listener):
    """Shows a progress bar while a kernel compiles."""

    progress_bar: AbstractContextManager[Any]

    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        if dispatcher in KERNELS:
            self.progress_bar = progress.track_progress(f"Compiling the kernel {dispatcher.__name__} (first use only)")
            self.progress_bar.__enter__()

    def on_end(self, compile_event: Any) -> None:
        if compile_event.data["dispatcher"] in KERNELS:
            self.progress_bar.__exit__(None, None, None)


event.register("numba:compile", _CompilationProgressListener())
