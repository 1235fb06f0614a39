"""Weights and configurations from Hugging Face: the cache first, and never any code."""

import logging
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.errors import HfHubHTTPError

from histomark.errors import HistomarkError
from histomark.progress import log

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


def fetch(repository: str, names: Sequence[str] = WEIGHT_FILES) -> Path:
    """The first of the named files that the repository has. A cached one costs no network request."""
    for name in names:
        if isinstance(cached := try_to_load_from_cache(repository, name), str):
            return Path(cached)
    log.info("Downloading %s from Hugging Face.", repository)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for name in names:
        try:
            # One request first: a download retries for minutes before it admits that there is no network.
            get_hf_file_metadata(hf_hub_url(repository, name), timeout=constants.HF_HUB_ETAG_TIMEOUT)
            return Path(hf_hub_download(repository, name))
        except Exception as error:  # the hub client's errors differ with its version and its HTTP library
            if not _is_absent(error):
                raise HistomarkError(_steps(repository, error)) from error
    raise HistomarkError(
        f"{repository} was not found on the hub, or holds no {' or '.join(names)}. Check the name, "
        "or download its weights on another machine and give the file with --encoder-weights."
    )


def fetch_folder(repository: str, extras: Sequence[str]) -> Path:
    """A repository's weights, with those of the `extras` that it has beside them."""
    file = fetch(repository)
    for name in extras:
        if try_to_load_from_cache(repository, name) is None:  # the cache also remembers what is absent
            try:
                hf_hub_download(repository, name)
            except Exception as error:
                if not _is_absent(error):
                    raise HistomarkError(_steps(repository, error)) from error
    return file


def _is_absent(error: Exception) -> bool:
    return _status(error) == 404


def _status(error: Exception) -> int | None:
    refusal = error if isinstance(error, HfHubHTTPError) else error.__cause__
    return refusal.response.status_code if isinstance(refusal, HfHubHTTPError) else None


def _steps(repository: str, error: Exception) -> str:
    page = f"https://huggingface.co/{repository}"
    by_hand = f"download its weights from {page} on any machine and give the file with --encoder-weights"
    if _status(error) in (401, 403):
        return (
            f"Hugging Face refused {repository}: it is gated, private or misspelt. "
            f"1. Ask for access at {page}. 2. Run `hf auth login`, or set HF_TOKEN. "
            f"3. Run this command again. Or {by_hand}."
        )
    if isinstance(error, OSError) and error.errno and error.filename:
        return f"{repository} cannot be saved ({error}). Free some space, or set HF_HOME to another folder."
    return (
        f"{repository} is not in this machine's cache, and Hugging Face cannot be reached. "
        f"Check the connection and the proxy (HTTPS_PROXY), or {by_hand}."
    )
