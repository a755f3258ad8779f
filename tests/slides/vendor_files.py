"""Tiny files in scanners' own formats, and helpers to compare pixels."""

import io

import numpy as np
import openslide
import pydicom
import tifffile
from PIL import Image
from pydicom.uid import ExplicitVRLittleEndian, VLWholeSlideMicroscopyImageStorage, generate_uid

from napari_emmil.slides.geometry import Box
from tests.slide_files import texture

SECRET = "PATIENT-4711"


def whole(slide):
    return slide.read(Box(0, 0, slide.width, slide.height), (slide.width, slide.height))


def difference(a, b):
    """Mean absolute difference, in grey levels."""
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def openslide_image(path, box):
    with openslide.OpenSlide(path) as handle:
        return handle.read_region(box[:2], 0, box[2:]).convert("RGB")


def tiles_of(pixels, side):
    """In reading order, padded with glass."""
    padded = np.pad(
        pixels, [(0, -length % side) for length in pixels.shape[:2]] + [(0, 0)], constant_values=255
    )
    rows, columns = (range(0, length, side) for length in padded.shape[:2])
    return [padded[y : y + side, x : x + side].copy() for y in rows for x in columns]


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", **{"quality": 95, "subsampling": 0, **options})
    return data.getvalue()


def reduced(pixels, step):
    return np.asarray(Image.fromarray(pixels).reduce(step))


def section(height, width, seed=0):
    """Tissue with detail at every scale, on glass."""
    pixels = np.full((height, width, 3), 243, np.uint8)
    inside = np.s_[height // 8 : -height // 8, width // 8 : -width // 8]
    pixels[inside] = sum(texture(height, width, seed + 100 * grain, grain) // 2 for grain in (10, 40))[inside]
    return pixels


def write_dicom(folder, pixels, name="slide", mpp=0.5, tile=64):
    """A series of two levels. The sides of `pixels` are multiples of 2 * `tile`. Returns its files."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for step in (1, 2):
        level = pixels[::step, ::step]
        height, width, _ = level.shape
        frames = level.reshape(height // tile, tile, width // tile, tile, 3).swapaxes(1, 2)
        data = pydicom.Dataset()
        data.SOPClassUID = VLWholeSlideMicroscopyImageStorage
        data.SOPInstanceUID = generate_uid(entropy_srcs=[name, str(step)])
        data.SeriesInstanceUID = generate_uid(entropy_srcs=[name])
        data.PatientName = SECRET
        data.ImageType = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
        data.DimensionOrganizationType = "TILED_FULL"
        data.TotalPixelMatrixRows, data.TotalPixelMatrixColumns = height, width
        measures, groups = pydicom.Dataset(), pydicom.Dataset()
        measures.PixelSpacing = [mpp * step / 1000] * 2
        groups.PixelMeasuresSequence = [measures]
        data.SharedFunctionalGroupsSequence = [groups]
        data.set_pixel_data(frames.reshape(-1, tile, tile, 3), "RGB", 8, generate_instance_uid=False)
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        paths.append(folder / f"{name}-{step}.dcm")
        data.save_as(paths[-1], enforce_file_format=True)
    return paths


def write_leica(path, pixels, origin, size, glass=None):
    """`pixels` at 0.5 µm/px, scanned at (x, y) `origin` of a glass slide of (width, height) `size`.

    The overview covers the `glass` of that size; by default, all of it.
    """
    height, width, _ = pixels.shape

    def image(page, shape, view, offset):
        return f"""<image><creationDate>2020-01-01T00:00:00Z</creationDate><device model="m" version="1"/>
        <pixels sizeX="{shape[0]}" sizeY="{shape[1]}">
        <dimension sizeX="{shape[0]}" sizeY="{shape[1]}" r="0" ifd="{page}"/></pixels>
        <view sizeX="{view[0] * 500}" sizeY="{view[1] * 500}"
              offsetX="{offset[0] * 500}" offsetY="{offset[1] * 500}"/>
        <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
        <numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
        </illuminationSettings></scanSettings></image>"""

    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection name="{SECRET}" sizeX="{size[0] * 500}" sizeY="{size[1] * 500}">
    {image(0, (64, 64), glass or size, (0, 0))}{image(1, (width, height), (width, height), origin)}
    </collection></scn>"""
    options = {"tile": (128, 128), "compression": "zlib", "metadata": None}
    scale = {"resolution": (2e4, 2e4), "resolutionunit": "CENTIMETER"}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(np.zeros((64, 64, 3), np.uint8), description=description, **options)
        tiff.write(pixels, **options, **scale)
    return path
