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
        if error.errno in DISK_FULL:
            cause, cure = f"No space is left on the disk that holds {store}", "free some space"
        elif error.errno == errno.EFBIG:
            cause = f"No space is left for a file of {store}: it is larger than the disk or this process allows"
            cure = "free some space, raise the limit (`ulimit -f`) or choose another disk"
        else:
            raise
        raise DiskFullError(f"{cause}. What was committed is kept: {cure}, and run the same command again.") from None


def _acquire(lock_file: Path, store: str | Path) -> AbstractContextManager[object]:
    try:
        return FileLock(lock_file, timeout=0).acquire()
    except Timeout:
        holder = ""
        with suppress(OSError):
            # Only a marker has any contents: a process id, and then a host's name.
            holder = " on ".join(lock_file.read_text(errors="replace").split()[:2])
        if holder:
            raise StoreBusyError(
                f"{store} is locked by process {holder}. Its file system has no `flock`, so a lock can outlast "
                f"its job. If that job has ended, delete {lock_file} and run the command again."
            ) from None
        raise StoreBusyError(f"{store} is locked: another job is writing to it. Wait for that to end.") from None
    except (OSError, NotImplementedError) as error:
        code = getattr(error, "errno", errno.ENOSYS)
        if code in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise InputError(f"{store} is in a read-only place. Write to a copy: `embedstore copy`.") from None
        if code in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise InputError(
                f"{store} is on a file system that cannot lock files. Mount it with locking (`flock`), "
                "or write the store to another disk and move it here with any file tool."
            ) from None
        raise
