"""The lock that keeps a second command out of a store or a folder while the first one writes to it."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from .._errors import DiskFullError, InputError, StoreBusyError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def locked(lock_file: Path, store: str | Path) -> Iterator[None]:
    """Hold a lock while ``store`` is written, and turn a full disk into advice.

    The operating system drops the lock with its process, so a dead job leaves nothing to clean. Where it has no
    ``flock``, the file is a marker that names its process, and only the same machine can tell that this has died.
    """
    try:
        with _acquire(lock_file, store):
            yield
    except OSError as error:
        if error.errno not in (*DISK_FULL, errno.EFBIG):
            raise
        limit = ", raise the limit (`ulimit -f`) or choose another disk" if error.errno == errno.EFBIG else ""
        raise DiskFullError(
            f"No space is left for {store}. What was committed is kept: free some space{limit}, and run the same "
            "command again."
        ) from None


def _acquire(lock_file: Path, store: str | Path) -> AbstractContextManager[object]:
    try:
        return FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        cure = "Wait for that to end."
        # Only a marker has any contents: a process id, and then a host's name.
        with suppress(OSError):
            if holder := " on ".join(lock_file.read_text(errors="replace").split()[:2]):
                cure = f"That is process {holder}. If it has ended, delete {lock_file}, and run the command again."
        raise StoreBusyError(f"{store} is locked: another job is writing to it. {cure}") from None
    except (OSError, NotImplementedError) as error:
        code = getattr(error, "errno", errno.ENOSYS)
        if code in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(f"{store} is in a read-only place. Write to a copy: `embedstore copy`.") from None
        if code in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise InputError(f"{store} is on a disk that cannot lock files. Write it elsewhere, and move it.") from None
        raise
