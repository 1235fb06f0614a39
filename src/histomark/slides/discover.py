"""Find the slides in a folder, and account for the images that are not usable ones."""

from pathlib import Path

from histomark.inventory import Inventory, name_sources, walk

SLIDE_ENDINGS = (
    ".ome.tiff", ".ome.tif", ".ome.btf", ".ome.tf2", ".ome.tf8",
    ".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ndpi", ".mrxs", ".scn", ".bif", ".czi",
    ".vms", ".vmu", ".svslide", ".avs", ".png", ".jpg", ".jpeg", ".dcm", ".dicom",
)  # fmt: skip


def find_slides(root: Path) -> Inventory:
    found = []
    for path in walk(root):
        ending = next((e for e in SLIDE_ENDINGS if path.name.lower().endswith(e)), None)
        if ending:
            found.append((path.name[: -len(ending)], path))
    return Inventory("slides", name_sources(root, found))


def slide_stem(file_name: str) -> str:
    """A file's name without its slide ending, if it has one."""
    ending = next((ending for ending in SLIDE_ENDINGS if file_name.lower().endswith(ending)), "")
    return file_name[: len(file_name) - len(ending)]
