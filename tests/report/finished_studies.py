"""Small finished studies on disk, for the tests of maps, export and the viewer."""

import numpy as np
import tifffile

from histomark.report.tiles import tiles_path, write_tiles
from histomark.storage import FORMAT_VERSION, write_json
from histomark.task.task import Task

TASK = Task(
    "egfr",
    ("wild type", "19del", "L858R"),
    may_contain={
        "wild type": ("normal",),
        "19del": ("wild type", "normal"),
        "L858R": ("wild type", "normal"),
    },
    dropped=("normal",),
)

# The offset slide: where its scan lies on the glass, and a black square in the scan's far corner.
BOUNDS = (3001, 1703, 1536, 1280)
MARKER_SIZE = 96
MARKER_IN_SCAN = (1419, 1161)
MARKER = (BOUNDS[0] + MARKER_IN_SCAN[0], BOUNDS[1] + MARKER_IN_SCAN[1])

_LEICA = """<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="2500000" sizeY="1600000"><image>
<creationDate>2020-01-01T00:00:00Z</creationDate><device model="synthetic" version="1"/>
<pixels sizeX="{2}" sizeY="{3}"><dimension sizeX="{2}" sizeY="{3}" r="0" ifd="0"/></pixels>
<view offsetX="{4}" offsetY="{5}" sizeX="{6}" sizeY="{7}"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
<illuminationSettings><numericalAperture>0.4</numericalAperture>
<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>
</image></collection></scn>"""


def write_offset_slide(path):
    """A Leica SCN file at 500 nm a pixel, for which OpenSlide reports BOUNDS."""
    pixels = np.full((BOUNDS[3], BOUNDS[2], 3), 255, np.uint8)
    x, y = MARKER_IN_SCAN
    pixels[y : y + MARKER_SIZE, x : x + MARKER_SIZE] = 0
    tifffile.imwrite(
        path,
        pixels,
        tile=(256, 256),
        photometric="rgb",
        compression="zlib",
        resolution=(20000, 20000),
        resolutionunit="centimeter",
        description=_LEICA.format(*BOUNDS, *(500 * value for value in BOUNDS)),
        metadata=None,
    )
    return path


def marker_tiles():
    """Two tiles: one in the near corner, and a far more attended one on the marker."""
    coords = np.array([BOUNDS[:2], MARKER])
    return coords, MARKER_SIZE, np.array([0.1, 0.9]), np.array([[0.8, 0.1, 0.1], [0.1, 0.7, 0.2]])


def box_of(mask):
    """(left, top, right, bottom) around the true pixels."""
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def case(name, slides, label="", probabilities=(0.2, 0.7, 0.1), task=TASK, **facts):
    predicted = task.classes[int(np.argmax(probabilities))]
    record = {"name": name, "patient": name, "slides": slides, "label": label, "site": None, "fold": None}
    scores = {"predicted": predicted, "probabilities": list(probabilities), "label_set": predicted}
    return record | scores | {"flags": []} | facts


def write_study(folder, slides, cases=None, task=TASK):
    """`slides` maps each name to its image (or None) and its tiles as `write_tiles` takes them."""
    for name, (_, tiles) in slides.items():
        write_tiles(tiles_path(folder, name), *tiles, task)
    record = {
        "format_version": FORMAT_VERSION,
        "synthetic": True,
        "task": task.to_dict(),
        "cases": cases or [case(name, [name]) for name in slides],
        "slides": {name: {"path": image and str(image), "mpp": None} for name, (image, _) in slides.items()},
    }
    write_json(folder / "study.json", record)
    return folder
