import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

from app.files.images import ImageOptions, ImageReader
from app.files.input_files import InputReader
from app.files.top_k import read_labels
from partitioner.errors import InvalidInput
from partitioner.graph import Operand
from tests.support import loaded, parse_onnx


def saved(image, kind="PNG", **options):
    image.save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def read(content, shape=(1, 3, None, None), dtype="float32", **options):
    return ImageReader(Operand("x", dtype, shape), ImageOptions(**options)).read(content)


def palette():
    image = Image.new("P", (2, 2), 1)
    image.putpalette([0, 0, 0, 255, 102, 0])
    return image


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        *(
            (saved(Image.new("RGB", (2, 2), (255, 102, 0)), kind), (1, 0.4, 0))
            for kind in ("PNG", "BMP", "PPM", "GIF")
        ),
        (saved(palette()), (1, 0.4, 0)),
        (saved(palette(), transparency=1), (1, 1, 1)),
        (saved(Image.new("RGBA", (2, 2), (255, 0, 0, 153))), (1, 0.4, 0.4)),
        (saved(Image.new("LA", (2, 2), (0, 0))), (1, 1, 1)),
        (saved(Image.new("L", (2, 2), 102)), (0.4, 0.4, 0.4)),
        (saved(Image.new("1", (2, 2), 1)), (1, 1, 1)),
        *(
            (saved(Image.new("I;16", (2, 2), 26214), kind), (0.4, 0.4, 0.4))
            for kind in ("PNG", "TIFF", "PPM")
        ),
        (saved(Image.new("F", (2, 2), 0.4), "TIFF"), (0.4, 0.4, 0.4)),
        *(
            (saved(Image.new("CMYK", (2, 2), (0, 153, 255, 0)), kind), (1, 0.4, 0))
            for kind in ("JPEG", "TIFF")
        ),
    ],
    ids=lambda value: "image" if isinstance(value, bytes) else None,
)
def test_every_way_of_saving_gives_the_same_colour(content, colour):
    expected = np.broadcast_to(np.float32(colour)[:, None, None], (1, 3, 3, 4))
    np.testing.assert_allclose(read(content, (1, 3, 3, 4)), expected, atol=0.005, strict=True)


def test_sixteen_bits_keep_their_precision():
    content = saved(Image.new("I;16", (1, 1), 300))
    assert read(content, (1, 1, 1), "uint16", pixel_max=65535).tolist() == [[[300]]]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_exif_rotation_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    content = saved(Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])), kind, exif=exif)
    assert read(content, (1, None, None), "uint8").tolist() == [[[4, 1], [5, 2], [6, 3]]]


def test_order_layout_mean_and_deviation():
    content = saved(Image.new("RGB", (1, 1), (10, 20, 30)))
    options = {"channel_order": "bgr", "pixel_max": 255, "mean": (1, 2, 3), "std": (2,)}
    array = read(content, (None, None, None, 3), "float16", **options)
    assert (array.dtype, array.tolist()) == (np.float16, [[[[14.5, 9, 3.5]]]])
    assert read(content, (3, 3, 3), layout="nhwc", pixel_max=255)[0, 0].tolist() == [10, 20, 30]


def test_ways_to_fit():
    content = saved(Image.fromarray(np.uint8([[9, 50, 50, 9]] * 2)))
    assert read(content, (1, 2, 2), "uint8", fit="crop").tolist() == [[[50, 50]] * 2]
    assert read(content, (1, 4, 4), "uint8", fit="pad")[0, :, 1].tolist() == [0, 50, 50, 0]
    assert read(content, (1, 1, 6, None)).shape == (1, 1, 6, 12)
    assert read(content, size=(5, 7)).shape == (1, 3, 7, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (1, 8)}, "does not take an image"),
        ({"shape": (1, 7, 8, 8)}, "7 channels"),
        ({"shape": (1, 3, 8, 8), "size": (8, 9)}, "cannot take images of 8x9"),
        ({"mean": (0.1, 0.2)}, "2 figures"),
        ({"mean": (123.7,)}, "--pixel-max 255"),
        ({"dtype": "int8", "pixel_max": 255}, "255.* does not fit int8"),
    ],
)
def test_what_does_not_suit_the_model_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        read(saved(Image.new("RGB", (8, 8), "white")), **options)


def test_a_cut_off_image_is_refused():
    content = saved(Image.effect_noise((64, 64), 50), "JPEG")
    with pytest.raises(InvalidInput, match="damaged"):
        read(content[: len(content) // 2])


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(InvalidInput, match='pip install "pillow'):
        read(b"")


def reader_for(dtype, **options):
    model = parse_onnx(f"g ({dtype}[?] x) => ({dtype}[?] y) {{ y = Identity(x) }}")
    return InputReader(loaded(model), **options)


@pytest.mark.parametrize(
    ("dtype", "values", "fits"),
    [
        ("float16", np.float64([0.5, -3]), True),
        ("int32", np.int64([-7, 2**31 - 1]), True),
        ("int64", np.float32([3]), True),
        ("int32", np.int64([2**31]), False),
        ("uint8", np.int8([-1]), False),
        ("int64", np.uint64([2**63]), False),
        ("int64", np.float32([1.5]), False),
        ("int64", np.float32([np.nan]), False),
        ("float16", np.float32([1e5]), False),
    ],
)
def test_casting_never_wraps_or_truncates(dtype, values, fits, tmp_path):
    np.save(path := tmp_path / "x.npy", values)
    with pytest.raises(InvalidInput, match="--cast converts it"):
        reader_for(dtype).read(path)
    if fits:
        array = reader_for(dtype, cast=True).read(path)["x"]
        assert (array.dtype, array.tolist()) == (dtype, values.tolist())
    else:
        with pytest.raises(InvalidInput, match=f"does not fit {dtype}"):
            reader_for(dtype, cast=True).read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("document", [[1, 2], {"x": [1, 2]}, {"inputs": {"x": [1, 2]}}])
def test_json_in_any_form_and_under_any_name(document, encoding, tmp_path):
    (path := tmp_path / "x.npz").write_text("\r\n" + json.dumps(document), encoding)
    assert reader_for("float").read(path) == {"x": [1, 2]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "[PAD]\n\ncafé, noir",
        "[PAD] \r\n\r\ncafé, noir\r\n\r\n",
        '["[PAD]", "", "café, noir"]',
        '{"2": ["n02", "café, noir"], "0": "[PAD]", "1": ""}',
    ],
)
def test_labels_however_they_were_saved(text, encoding, tmp_path):
    (path := tmp_path / "labels").write_bytes(text.encode(encoding))
    assert read_labels(path) == ["[PAD]", "", "café, noir"]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\r\n", "is empty"), (b"caf\xe9\n", "as UTF-8"), (b'{"1": "cat"}', "for class 0")],
)
def test_labels_that_cannot_be_read(content, message, tmp_path):
    (path := tmp_path / "labels").write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        read_labels(path)
