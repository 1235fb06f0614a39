"""Small files in scanners' formats, and damage to them."""

import imagecodecs
import numpy as np
import pydicom
import tifffile
from pydicom.encaps import encapsulate

from histomark.slides.blocks import read_tiles
from histomark.slides.dicom import WHOLE_SLIDE_CLASS

LEICA = """<?xml version="1.0"?>
<scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="2000000" sizeY="2000000"><image>
<pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
<view sizeX="{nm[0]}" sizeY="{nm[1]}" offsetX="{nm[2]}" offsetY="{nm[3]}"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
</scanSettings></image></collection></scn>"""


def write_leica(path, rgb, offset=(1000, 600)):
    """A 4,000 x 4,000 slide at 0.5 um/px, scanned only where `rgb` lies."""
    height, width = rgb.shape[:2]
    description = LEICA.format(width=width, height=height, nm=np.multiply((width, height, *offset), 500))
    tags = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter", "metadata": None}
    tifffile.imwrite(path, rgb, tile=(256, 256), compression="zlib", description=description, **tags)
    return path


def write_dicom(path, rgb, series="1.2.3", mpp=0.5, kind="VOLUME"):
    """One level of a series, in JPEG frames of 128 px."""
    file = pydicom.Dataset()
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    file.SOPClassUID, file.SeriesInstanceUID = WHOLE_SLIDE_CLASS, series
    file.SOPInstanceUID = pydicom.uid.generate_uid(entropy_srcs=[str(path)])
    file.ImageType = ["ORIGINAL", "PRIMARY", kind, "NONE"]
    file.DimensionOrganizationType = "TILED_FULL"
    file.TotalPixelMatrixRows, file.TotalPixelMatrixColumns = rgb.shape[:2]
    file.Rows = file.Columns = 128
    file.SamplesPerPixel, file.PhotometricInterpretation, file.PlanarConfiguration = 3, "YBR_FULL_422", 0
    file.BitsAllocated, file.BitsStored, file.HighBit, file.PixelRepresentation = 8, 8, 7, 0
    measures, shared = pydicom.Dataset(), pydicom.Dataset()
    measures.PixelSpacing = [mpp / 1000] * 2
    shared.PixelMeasuresSequence = [measures]
    file.SharedFunctionalGroupsSequence = [shared]
    frames = rgb.reshape(-1, 128, rgb.shape[1] // 128, 128, 3).swapaxes(1, 2).reshape(-1, 128, 128, 3)
    file.NumberOfFrames = len(frames)
    file.PixelData = encapsulate([imagecodecs.jpeg8_encode(frame.copy(), 95) for frame in frames])
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def damage(path, tile, page=0, part=(0.4, 0.6)):
    """Zero a part of one stored tile's bytes."""
    with tifffile.TiffFile(path) as tiff:
        offset, count = tiff.pages[page].dataoffsets[tile], tiff.pages[page].databytecounts[tile]
    with path.open("r+b") as stream:
        stream.seek(offset + int(count * part[0]))
        stream.write(bytes(int(count * (part[1] - part[0]))))


def tiles_by_index(slide, coords, size, tile_px):
    blocks = read_tiles(slide, np.array(coords), size, tile_px)
    return {int(i): tile for block in blocks for i, tile in zip(block.index, block.pixels, strict=True)}


def difference(a, b):
    return np.abs(np.asarray(a, float) - b).mean()
