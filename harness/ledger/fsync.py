"""Syncs files to disk in batches, on a thread, so that the event loop never waits for the disk."""

import asyncio
import os
import queue
import threading
from pathlib import Path

_Request = tuple[int, "asyncio.Future[None]"]
sync_data = getattr(os, "fdatasync", os.fsync)


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class GroupSync:
    """Syncs files on one thread. Requests that arrive while it is busy share one sync for each file."""

    def __init__(self) -> None:
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="ledger-sync", daemon=True)
        self._thread.start()

    async def durable(self, descriptor: int) -> None:
        """Return once all that was written to the file so far is on disk."""
        done = asyncio.get_running_loop().create_future()
        # The thread gets a duplicate, because a cancelled caller may close its own descriptor.
        self._requests.put((os.dup(descriptor), done))
        await done

    def close(self) -> None:
        self._requests.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while True:
            waiting = [self._requests.get()]
            while not self._requests.empty():
                waiting.append(self._requests.get())
            group = [request for request in waiting if request]
            if group:
                failure = _sync_all([descriptor for descriptor, _ in group])
                loop = group[0][1].get_loop()
                if not loop.is_closed():
                    loop.call_soon_threadsafe(_wake, group, failure)
            if None in waiting:
                return


def _sync_all(descriptors: list[int]) -> OSError | None:
    try:
        by_inode = {os.fstat(descriptor).st_ino: descriptor for descriptor in descriptors}
        for descriptor in by_inode.values():
            sync_data(descriptor)
    except OSError as error:
        return error
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return None


def _wake(group: list[_Request], failure: OSError | None) -> None:
    for _, done in group:
        if done.done():
            continue
        if failure:
            done.set_exception(failure)
        else:
            done.set_result(None)
