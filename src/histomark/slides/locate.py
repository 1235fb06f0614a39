"""Find the images of slides that are known by name: moved since a study, or met only as features."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from histomark.errors import HistomarkError, listing
from histomark.inventory import Source
from histomark.progress import log
from histomark.slides.discover import find_slides, slide_stem


def locate_slides(images: Mapping[str, Path | None], root: Path) -> dict[str, Path]:
    """Those that `root` holds. `images` gives where each was last seen, if anywhere."""
    sources = find_slides(root).sources
    by_name = {source.name.casefold(): source.path for source in sources}
    found = _by_unique_stem(images, sources)
    found |= {name: by_name[name.casefold()] for name in images if name.casefold() in by_name}
    if not found:
        raise HistomarkError(
            f"{root} holds none of this study's slides ({listing(images)}). Give the folder that does."
        )
    lost = [name for name, path in images.items() if name not in found and not (path and path.exists())]
    if lost:
        log.warning("Not found under %s: %s.", root, listing(lost))
    return found


def _by_unique_stem(images: Mapping[str, Path | None], sources: Sequence[Source]) -> dict[str, Path]:
    """Names depend on a file's neighbours, so a moved slide may have another. Never guess between two."""
    wanted = {name: (slide_stem(path.name) if path else name).casefold() for name, path in images.items()}
    stems = [slide_stem(source.path.name).casefold() for source in sources]
    offered = {stem: source.path for stem, source in zip(stems, sources, strict=True)}
    claims, files = Counter(wanted.values()), Counter(stems)
    return {name: offered[stem] for name, stem in wanted.items() if claims[stem] == files[stem] == 1}
