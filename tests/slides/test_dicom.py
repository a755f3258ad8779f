"""Series drawn with pydicom, and the same written anew by wsidicom."""

import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from napari_emmil.errors import SlideError
from napari_emmil.slides.geometry import Box
from napari_emmil.slides.slide import open_slide
from tests.slides.vendor_files import difference, jpeg, reduced, section, tiles_of, whole

TILE = 128
PLANES = [section(384, 520, seed) for seed in range(3)]


def item(**fields):
    data = pydicom.Dataset()
    data.update(fields)
    return data


def write_level(path, planes, step=1, *, encode=jpeg, sparse=False, packing=None, **fields):
    levels = [reduced(plane, step) for plane in planes]
    height, width, _ = levels[0].shape
    across = -(-width // TILE)
    frames = [
        (z, n, encode(tile)) for z, level in enumerate(levels) for n, tile in enumerate(tiles_of(level, TILE))
    ]
    measures = item(PixelSpacing=[step / 1000] * 2, SliceThickness=0.001, SpacingBetweenSlices=0.001)
    data = item(
        SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
        SOPInstanceUID=uid.generate_uid(entropy_srcs=[path.name]),
        **dict.fromkeys(("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"), "1.2.3"),
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
        if step == 1
        else ["DERIVED", "PRIMARY", "VOLUME", "RESAMPLED"],
        DimensionOrganizationType="TILED_SPARSE" if sparse else "TILED_FULL",
        **{"TotalPixelMatrixRows": height, "TotalPixelMatrixColumns": width, "Rows": TILE, "Columns": TILE},
        **{
            "ImagedVolumeWidth": width * step / 1000,
            "ImagedVolumeHeight": height * step / 1000,
            "ImagedVolumeDepth": 1,
        },
        **{"SamplesPerPixel": 3, "BitsAllocated": 8, "BitsStored": 8, "HighBit": 7, "PixelRepresentation": 0},
        **{"PlanarConfiguration": 0, "PhotometricInterpretation": "YBR_FULL_422", "NumberOfOpticalPaths": 1},
        **{"FocusMethod": "AUTO", "ExtendedDepthOfField": "NO", "InstanceNumber": step, "Modality": "SM"},
        TotalPixelMatrixFocalPlanes=len(planes),
        OpticalPathSequence=[item(OpticalPathIdentifier="0")],
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[measures])],
    )
    if sparse:
        frames.reverse()
        places = (
            item(
                ColumnPositionInTotalImagePixelMatrix=n % across * TILE + 1,
                RowPositionInTotalImagePixelMatrix=n // across * TILE + 1,
                ZOffsetInSlideCoordinateSystem=z + n / 8,
            )
            for z, n, _ in frames
        )
        data.PerFrameFunctionalGroupsSequence = [item(PlanePositionSlideSequence=[at]) for at in places]
    data.NumberOfFrames, data.PixelData = (
        len(frames),
        encapsulate([each[2] for each in frames], **packing or {}),
    )
    data.update(fields)
    data.file_meta = pydicom.FileMetaDataset(item(TransferSyntaxUID=uid.JPEGBaseline8Bit))
    data.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "packing", [{}, {"has_bot": False}, {"has_bot": False, "fragments_per_frame": 3}], ids=str
)
def test_z_stack_offers_its_planes(tmp_path, sparse, packing):
    for step in (1, 2):
        write_level(tmp_path / f"{step}.dcm", PLANES, step, sparse=sparse, packing=packing)
    for plane, pixels in enumerate(PLANES):
        with open_slide(tmp_path, plane=plane) as slide:
            assert (slide.planes, len(slide.levels), slide.spacing) == (3, 2, (1, 1))
            assert difference(whole(slide), pixels) < 1.5


@pytest.mark.parametrize("sparse", [False, True])
def test_padded_levels_lie_where_their_spacing_says(tmp_path, sparse):
    for step in (1, 2, 4):
        height, width = (-(-side // step // TILE) * TILE for side in (384, 520))
        size = {"TotalPixelMatrixRows": height, "TotalPixelMatrixColumns": width}
        write_level(tmp_path / f"{step}.dcm", PLANES[:1], step, sparse=sparse, **size)
    with open_slide(tmp_path) as slide:
        assert [level.downsample for level in slide.levels] == [1, 2, 4]
        assert difference(slide.read(Box(0, 0, 520, 384), (130, 96)), reduced(PLANES[0], 4)) < 3


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize("how", [{"subsampling": 2}, {"subsampling": 0}, {"keep_rgb": True}], ids=str)
def test_colours_are_true_whatever_the_tag_says(tmp_path, sparse, tag, how):
    options = {"encode": lambda tile: jpeg(tile, **how), "sparse": sparse, "PhotometricInterpretation": tag}
    assert (
        difference(whole(open_slide(write_level(tmp_path / "a.dcm", PLANES[:1], **options))), PLANES[0]) < 2
    )


@pytest.mark.parametrize("shape", [(384, 520), (200, 300)])
def test_two_regions_of_one_series_are_scenes(tmp_path, shape):
    other = section(*shape, seed=5)
    write_level(tmp_path / "a.dcm", PLANES[:1])
    write_level(tmp_path / "b.dcm", [other])
    with open_slide(tmp_path) as slide:
        assert slide.scenes == 2
        assert difference(slide.read(slide.scene_boxes[1], shape[::-1]), other) < 1.5


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"ImageType": ["ORIGINAL", "PRIMARY", "OVERVIEW", "NONE"]}, "only a label or a preview"),
        ({"SamplesPerPixel": 1}, "greyscale.*Export"),
        (
            {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "SOPClassUID": uid.CTImageStorage},
            "not a whole-slide",
        ),
    ],
)
def test_what_is_no_colour_scan_is_named(tmp_path, fields, cause):
    with pytest.raises(SlideError, match=cause):
        open_slide(write_level(tmp_path / "a.dcm", PLANES[:1], **fields))


@pytest.mark.parametrize("codec", ["JpegLsSettings", "Jpeg2kSettings", "JpegSettings"])
@pytest.mark.parametrize("layout", ["one file", "a file for each plane", "concatenation"])
def test_z_stack_written_by_wsidicom(tmp_path, codec, layout):
    wsidicom = pytest.importorskip("wsidicom")
    from wsidicom.options import ConcatenationByFrames, InstanceSplit

    options = {
        "one file": {"offset_table": "eot"},
        "a file for each plane": {"instance_split": InstanceSplit.FOCAL_PLANE},
        "concatenation": {"concatenation": ConcatenationByFrames(7)},
    }[layout]
    for step in (1, 2):
        write_level(tmp_path / f"{step}.dcm", PLANES[:2], step)
    with wsidicom.WsiDicom.open(tmp_path) as drawn:
        settings = getattr(wsidicom.codec, codec)()
        drawn.save(
            tmp_path / "out",
            transcoding=settings,
            transcoding_mode=wsidicom.options.TranscodingMode.ALWAYS,
            workers=1,
            **options,
        )
    with wsidicom.WsiDicom.open(tmp_path / "out") as theirs:
        for plane, z in enumerate(sorted(theirs.levels[0].focal_planes)):
            with open_slide(tmp_path / "out", plane=plane) as slide:
                assert (slide.planes, slide.scenes, len(slide.levels)) == (2, 1, 2)
                assert difference(whole(slide), theirs.read_region((0, 0), 0, (520, 384), z=z)) < 0.1
                assert difference(whole(slide), PLANES[plane]) < 4
