"""Atomic writes: a file, or a set of files, is either replaced completely or left unchanged."""

import os
import secrets
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from secateur.utils.errors import InputError

type PathLike = str | os.PathLike[str]


@dataclass
class _Transaction:
    cleanup: ExitStack
    temporary_paths: dict[Path, Path] = field(default_factory=dict)  # by destination


_transaction: ContextVar[_Transaction] = ContextVar("transaction")


def check_output_path(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise `InputError` unless the file `path` can be written and is none of `inputs`.

    Nothing is created, so a command can call this before it starts a long computation.
    """
    path = Path(path)
    if path.is_dir():
        raise InputError(f"The output path {path} is a directory: pass the path of a file.")
    if path.is_file() and any(
        other is not None and Path(other).exists() and path.samefile(other) for other in inputs
    ):
        raise InputError(f"The output path {path} is an input file: choose another path.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}, which is read-only: choose another path.")
    if _is_stream(path):
        return
    directory = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(
            f"Cannot write {path} in {directory} ({error.strerror}): choose another path."
        ) from None


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces `path` if the block succeeds.

    An existing file keeps its permissions, a symbolic link is followed, and a FIFO or device is
    written to and not replaced. Inside `write_together`, the replacement waits for that block.
    """
    check_output_path(path)
    with write_together():
        transaction = _transaction.get()
        if _is_stream(Path(path)):
            destination = Path(path)
            directory = Path(transaction.cleanup.enter_context(tempfile.TemporaryDirectory()))
        else:
            destination = Path(path).resolve()
            directory = destination.parent
            directory.mkdir(parents=True, exist_ok=True)
        temporary_path = _make_temporary_path(directory, Path(path).suffix, transaction)
        # Replacing a private file must not expose its content, even briefly.
        temporary_path.touch(0o600 if destination.exists() else 0o666, exist_ok=False)
        status = (destination if destination.is_file() else temporary_path).stat()
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError, AttributeError):  # needs privileges, and is absent on Windows
            os.chown(temporary_path, status.st_uid, status.st_gid)
        with suppress(PermissionError):  # some file systems have no modes
            temporary_path.chmod(stat.S_IMODE(status.st_mode))
        transaction.temporary_paths[destination] = temporary_path


@contextmanager
def write_together() -> Iterator[None]:
    """Replace all files that this thread writes with `write_atomically` in the block, or none."""
    if _transaction.get(None) is not None:
        yield
        return
    with _unwind_on_sigterm(), ExitStack() as cleanup:
        transaction = _Transaction(cleanup)
        with _transaction.set(transaction):
            yield
        _commit_transaction(transaction)


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a FIFO, a device, or an alias of an open file descriptor."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())


def _make_temporary_path(directory: Path, suffix: str, transaction: _Transaction) -> Path:
    """Return an unused path, which is deleted when the transaction ends."""
    path = directory / f".secateur-{secrets.token_hex(6)}{suffix}"
    transaction.cleanup.callback(path.unlink, missing_ok=True)
    return path


def _commit_transaction(transaction: _Transaction) -> None:
    with ExitStack() as rollback:
        for destination, temporary_path in transaction.temporary_paths.items():
            if _is_stream(destination):
                with temporary_path.open("rb") as source, destination.open("ab") as stream:
                    shutil.copyfileobj(source, stream)
                continue
            if not destination.exists():
                rollback.callback(destination.unlink, missing_ok=True)
            elif len(transaction.temporary_paths) > 1:
                backup_path = _make_temporary_path(destination.parent, ".backup", transaction)
                try:
                    backup_path.hardlink_to(destination)
                except OSError:  # the file system has no hard links
                    shutil.copy2(destination, backup_path)
                rollback.callback(backup_path.replace, destination)
            temporary_path.replace(destination)
        rollback.pop_all()


@contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Make SIGTERM run the block's cleanup before it terminates the process."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    is_terminated = False

    def handle_signal(signal_number: int, frame: object) -> None:
        nonlocal is_terminated
        if not is_terminated:
            is_terminated = True
            raise SystemExit(128 + signal_number)

    signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if is_terminated:
            signal.raise_signal(signal.SIGTERM)
