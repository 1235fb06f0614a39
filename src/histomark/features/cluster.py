"""Spread independent pieces of work over a Dask cluster whose workers share our file system."""

import logging
import uuid
from collections.abc import Callable, Generator, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

from histomark.errors import HistomarkError
from histomark.progress import log

Item = TypeVar("Item")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10


def map_over_cluster(
    address: str,
    function: Callable[[Item], Result],
    items: Sequence[Item],
    if_fatal: Callable[[Item], Result] | None = None,
) -> Generator[tuple[int, Result], None, None]:
    """(position in `items`, result) as each finishes.

    The work of a worker that dies goes to another, so `function` must be safe to run twice. An item that
    kills worker after worker gets the result of `if_fatal`, or stops everything if there is none.
    """
    try:
        import distributed
    except ImportError as error:
        raise HistomarkError("--cluster needs Dask. Install it: pip install distributed") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise HistomarkError(
            f"No Dask scheduler answers at {address}. Give the address that `dask scheduler` prints."
        ) from error
    logging.getLogger("distributed").setLevel(logging.ERROR)
    with client:
        _check_installed(client)
        if not client.nthreads():
            log.warning("The cluster at %s has no workers yet. Waiting for them.", address)
        futures = client.map(function, items, key=f"histomark-{uuid.uuid4().hex}", pure=False)
        positions = {future.key: position for position, future in enumerate(futures)}
        for future in distributed.as_completed(futures, loop=client.loop):
            position = positions[future.key]
            try:
                result = future.result()
            except distributed.KilledWorker as error:
                if if_fatal is None:
                    raise HistomarkError(
                        "One piece of work killed several workers in a row. Give them more memory."
                    ) from error
                result = if_fatal(items[position])
            except distributed.client.FutureCancelledError as error:
                raise HistomarkError(
                    f"The scheduler at {address} was lost. Finished work is kept: run the command again."
                ) from error
            future.release()
            yield position, result


def _check_installed(client: Any) -> None:
    ours = version("histomark")
    try:
        found = {client.run_on_scheduler(version, "histomark"), *client.run(version, "histomark").values()}
    except PackageNotFoundError:
        found = set()
    if found != {ours}:
        raise HistomarkError(
            f"The cluster's scheduler and workers do not all have histomark {ours}. "
            "Start them from this environment."
        )


def worker_threads() -> int:
    """How many cores the Dask worker that runs this was given."""
    import distributed

    return distributed.get_worker().state.nthreads
