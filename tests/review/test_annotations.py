import json
import random

import pytest
import shapely

from napari_emmil.errors import StoreError
from napari_emmil.review import annotations
from napari_emmil.review.annotations import read_annotations, usual_meaning
from napari_emmil.slides.geometry import Box
from napari_emmil.study.reviews import Kind

BOUNDS = Box(1000, 2000, 800, 600)


def square(x, y, side):
    return [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]


def feature(kind, coordinates, classification=None, object_type="annotation"):
    properties = {"objectType": object_type} | ({"classification": classification} if classification else {})
    return {
        "type": "Feature",
        "geometry": {"type": kind, "coordinates": coordinates},
        "properties": properties,
    }


def document():
    return {
        "type": "FeatureCollection",
        "features": [
            feature("Polygon", [square(5, 5, 10)], {"names": ["Tumor", "Größe"], "color": [1, 2, 3]}),
            feature("Polygon", [square(0, 0, 300), square(100, 100, 100)], {"name": "Tumor"}),
            feature("MultiPolygon", [[square(400, 0, 50)], [square(500, 0, 50)]]),
            feature("Polygon", [square(0, 0, 9)], {"name": "Tumor"}, "detection"),
            feature("LineString", [[0, 0], [5, 5]]),
            feature("Point", [3, 3]),
        ],
    }


def read(tmp_path, content, encoding="utf-8"):
    path = tmp_path / "marks.geojson"
    path.write_bytes(
        content if isinstance(content, bytes) else json.dumps(content, ensure_ascii=False).encode(encoding)
    )
    return read_annotations(path, BOUNDS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_regions_keep_holes_and_parts_and_count_from_the_bounds(tmp_path, encoding):
    found = read(tmp_path, document(), encoding)
    names, (ring, pair, nested) = zip(*found.regions, strict=True)
    assert (names, found.skipped) == (("Tumor", "", "Tumor: Größe"), 3)
    assert ring.equals(shapely.box(1000, 2000, 1300, 2300) - shapely.box(1100, 2100, 1200, 2200))
    assert pair.equals(shapely.box(1400, 2000, 1450, 2050) | shapely.box(1500, 2000, 1550, 2050))
    (note,) = found.notes("a1", {"Tumor: Größe": (Kind.CLASS, "tumour")})
    assert (note.kind, note.text, note.shape) == (Kind.CLASS, "tumour", nested)


def test_a_list_a_feature_and_a_bare_geometry_are_read_alike(tmp_path):
    crossed = feature("Polygon", [[[0, 0], [100, 100], [100, 0], [0, 100], [0, 0]]])
    for content in ([crossed], crossed, crossed["geometry"]):
        ((_, area),) = read(tmp_path, content).regions
        assert (area.is_valid, area.area) == (True, 5000)


def test_only_plain_names_get_a_meaning_unasked():
    names = ["TUMOUR ", "Tumor", "", "Ignore*", "Region*", "Not discriminative"]
    assert [usual_meaning(name, ["normal", "tumour"], "tumour") for name in names] == [
        *[(Kind.CLASS, "tumour"), None, None],
        *[(Kind.ARTEFACT, ""), (Kind.OUTLINE, ""), (Kind.NOT_DISCRIMINATIVE, "tumour")],
    ]


def test_an_annotation_says_what_it_teaches():
    names = ["Not Tumour", "artefact", "Analyse here", "tumour: budding", "tumour: normal", "not stroma"]
    assert [usual_meaning(name, ["normal", "tumour"]) for name in names] == [
        *[(Kind.NOT_DISCRIMINATIVE, "tumour"), (Kind.ARTEFACT, ""), (Kind.OUTLINE, "")],
        *[(Kind.CLASS, "tumour"), None, None],
    ]
    assert usual_meaning("not MSI", ["MSI", "not MSI"]) == (Kind.CLASS, "not MSI")


def read_xml(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "marks.XML").write_text(text, encoding)
    return read_annotations(path, BOUNDS)


def asap(*drawn):
    """Each is a group, a type and its points, which are written out of order and with decimal commas."""
    text = ""
    for group, kind, points in drawn:
        tags = [f'<Coordinate Order="{n}" X="{x},0" Y="{y}"/>' for n, (x, y) in enumerate(points)]
        text += f'<Annotation Name="a" Type="{kind}" PartOfGroup="{group}"><Coordinates>'
        text += "".join(tags[1::2] + tags[::2]) + "</Coordinates></Annotation>"
    return f"<ASAP_Annotations><Annotations>{text}</Annotations></ASAP_Annotations>"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_asap_counts_from_the_slides_corner(tmp_path, encoding):
    text = asap(
        ("Größe", "Polygon", square(1100, 2100, 50)[:4]),
        ("None", "Rectangle", square(1300, 2100, 20)[:4]),
        ("Größe", "PointSet", square(1100, 2100, 90)[:4]),
        ("Größe", "Dot", [(1100, 2100)]),
    )
    found = read_xml(tmp_path, text, encoding)
    assert [(name, area.bounds, area.area) for name, area in found.regions] == [
        ("Größe", (1100, 2100, 1150, 2150), 2500),
        ("", (1300, 2100, 1320, 2120), 400),
    ]
    assert found.skipped == 2


@pytest.mark.parametrize(("tumour", "hole"), [("_0", "_2"), ("Tumor", "Exclusion")])
def test_camelyons_exclusions_are_holes_that_keep_their_islands(tmp_path, tumour, hole):
    squares = [(tumour, 1000, 300), (hole, 1100, 100), (tumour, 1120, 10)]
    text = asap(*((name, "Spline", square(x, x + 1000, side)) for name, x, side in squares))
    regions = read_xml(tmp_path, text).regions
    assert [(name, area.area) for name, area in regions] == [(tumour, 80_000), (tumour, 100)]


def test_imagescope_layers_shapes_and_negative_regions(tmp_path):
    def region(kind, points, text="", negative=0):
        vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in points)
        head = f'<Region Type="{kind}" Text="{text}" NegativeROA="{negative}">'
        return f"{head}<Vertices>{vertices}</Vertices></Region>"

    def layer(number, name, *regions, heading="Description"):
        attributes = f'<Attributes><Attribute Name="{heading}" Value=""/></Attributes>'
        head = f'<Annotation Id="{number}" Name="{name}">{attributes}'
        return f"{head}<Regions>{''.join(regions)}</Regions></Annotation>"

    layers = [
        layer(
            1, "tumour", region(0, square(1000, 2000, 300), "7"), region(0, square(1100, 2100, 100), "", 1)
        ),
        layer(2, "Layer 2", region(2, [(1100, 2100), (1300, 2200)], "stroma"), region(4, [(0, 0), (9, 9)])),
        layer(3, "", region(1, square(1100, 2100, 30)[:4]), heading="necrosis"),
        layer(4, "", region(1, [(1100, 2100), (1120, 2120)])),
        layer(5, "tumour", region(0, square(1100, 2100, 10), "normal")),
    ]
    found = read_xml(tmp_path, f'<Annotations MicronsPerPixel="0.25">{"".join(layers)}</Annotations>')
    assert {name: area.area for name, area in found.regions} == {
        "tumour": 80_000,
        "stroma": pytest.approx(3.1416 * 100 * 50, rel=0.01),
        "necrosis": 900,
        "Layer 4": 400,
        "tumour: normal": 100,
    }
    assert found.skipped == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<ASAP_Annotations><Annot", "damaged"),
        ("<OME/>", "not the XML of ASAP or ImageScope"),
        (asap(("a", "Polygon", [(0, 0), (9, "nan"), (9, 9)])), "damaged"),
        (asap(), "no annotation"),
        (asap(("a", "Polygon", square(0, 0, 9))), "outside this slide"),
    ],
    ids=range(5),
)
def test_bad_xml_gets_a_message(tmp_path, text, cause):
    with pytest.raises(StoreError, match=rf"marks\.XML.*{cause}"):
        read_xml(tmp_path, text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"PK\x03\x04\xff", "damaged"),
        (b"[" * 100_000, "damaged"),
        (feature("Polygon", [[[0, 0], [1, float("nan")], [5, 5], [0, 0]]]), "damaged"),
        (feature("Point", [1, 1]), "no annotation"),
        (feature("Polygon", [square(5000, 0, 10)]), "outside this slide"),
    ],
    ids=range(6),
)
def test_a_bad_file_gets_a_message(tmp_path, content, cause):
    with pytest.raises(StoreError, match=cause) as refusal:
        read(tmp_path, content)
    assert "marks.geojson" in str(refusal.value)


@pytest.mark.parametrize("limit", ["LARGEST_FILE_MB", "MOST_REGIONS"])
def test_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(annotations, limit, 0)
    with pytest.raises(StoreError, match=r"larger than|the limit"):
        read(tmp_path, document())


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 44))]
)
def test_damage_gives_a_message_or_valid_regions(tmp_path, seed):
    rng, content = random.Random(seed), document()
    if seed % 4:
        node, key = rng.choice(list(places(content)))
        node[key] = rng.choice([None, [], {}, "text", 1e308, 10**400, [[]], True])
    else:
        content = json.dumps(content).encode()[: rng.randrange(900)]
    try:
        assert all(area.is_valid and area.area for _, area in read(tmp_path, content).regions)
    except StoreError as refusal:
        assert "marks.geojson" in str(refusal)  # noqa: PT017 (either outcome is right)
