import pytest

from app.files.timings_table import TimingRow, read_timings
from partitioner.errors import InvalidInput

PLAIN = "model,precision,ms\nnets/é.onnx,float16,1.516\nb.json,int8,0.334\n"


def read(text):
    return read_timings(text.encode(), "in.csv")


def times(*cells, delimiter=";", title="ms"):
    rows = [f'm.onnx{delimiter}"{cell}"' for cell in cells]
    return [row.ms for row in read("\n".join([f"model{delimiter}{title}", *rows]))]


def test_a_row_keeps_its_line():
    assert read("Times\n\n" + PLAIN) == [
        TimingRow(4, "nets/é.onnx", 1.516, "float16", {}),
        TimingRow(5, "b.json", 0.334, "int8", {}),
    ]


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        "sep=;\nmodel;precision;ms\nnets/é.onnx;FP16;1,516\n;;\nb.json;w8a8;0,334\n".encode(),
        'Time (ms),Model,Precision,note\n"1,516",nets/é.onnx,half,x\n"0,334",b.json,INT8'.encode(),
        "model,precision,us\nnets/é.onnx,float 16,1516\nb.json,uint8,0.334 ms\n".encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    rows = [(row.model, row.precision, row.ms) for row in read_timings(data, "in.csv")]
    assert rows == [("nets/é.onnx", "float16", 1.516), ("b.json", "int8", 0.334)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "0.500"], [1.234, 0.5]),
        (["1.234", "2.345,5"], [1234, 2345.5]),
        (["1,234", "1,000,000"], [1234, 1e6]),
        (["1.234", "1,000,000"], [1.234, 1e6]),
        (["1 234,5", "1'234.5", "1\u202f234"], [1234.5, 1234.5, 1234]),
        (["1,234E+01", "1.234e-1", ".5", "+2."], [12.34, 0.1234, 0.5, 2]),
        (["2ms", "250 µs", "250 us", "1,5 s", "3 msec"], [2, 0.25, 0.25, 1500, 3]),
    ],
)
def test_numbers_are_read_as_the_column_shows(cells, expected):
    assert times(*cells) == expected


def test_a_point_in_a_comma_separated_file_marks_decimals():
    assert times("1.234", delimiter=",") == [1.234]


@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1,234", "7"], ";"),
        (["1.234", "7"], ";"),
        (["1,234", "7"], ","),
        (["1,234", "0.5"], ","),
        (["1.234", "0,5"], ","),
        (["1,234", "0,5", "0.5"], ";"),
    ],
)
def test_a_mark_that_the_column_does_not_settle_is_refused(cells, delimiter):
    with pytest.raises(InvalidInput, match=r"line 2: ms is '1.234'.*write 1\.2340 or 1234"):
        times(*cells, delimiter=delimiter)


@pytest.mark.parametrize(
    ("cell", "shapes"),
    [
        ("", {}),
        ("x=1,3,8,8", {"x": (1, 3, 8, 8)}),
        ("1x3x8x8", {"": (1, 3, 8, 8)}),
        ("[1, 3]", {"": (1, 3)}),
        ("ids=1, 16 mask=1x16;rate=", {"ids": (1, 16), "mask": (1, 16), "rate": ()}),
    ],
)
def test_shapes(cell, shapes):
    assert read(f'model,ms,shape\na.onnx,1,"{cell}"')[0].shapes == shapes


def test_other_columns_are_passed_over():
    [row] = read("model,ms,share,top-1 precision,size,runs\na.onnx,2,5,0.7,224x224,10")
    assert row == TimingRow(2, "a.onnx", 2, None, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model,time\n", "line 1: the header lacks ms"),
        ("model,ms\n", "line 1: there are no timings"),
        ("model,ms,us\n", "line 1: two columns are named ms"),
        (PLAIN.replace("precision", "precison") + "c,int4,1", "line 1: .*name it precision"),
        (PLAIN.replace("precision", "dtype"), "line 1: the column 'dtype' .*name it precision"),
        ("model,ms,shpae\na,1,1x3\n", "line 1: the column 'shpae' .*name it shape"),
        ("model,ms,input\na,1,1x3x8x8\n", "line 1: the column 'input' .*name it shape"),
        (PLAIN + "Average,,0.925\n", "line 4: 'Average' sums up other rows"),
        (PLAIN + ",,1.85\n", "line 4: model is empty"),
        (PLAIN + "c,int4,1\n", "line 4: precision is 'int4'"),
        (PLAIN + "c,int8,\n", "line 4: ms is empty"),
        (PLAIN + "c,int8,#N/A\n", "line 4: ms is '#N/A'"),
        (PLAIN + "c,int8,nan\n", "line 4: ms is 'nan'"),
        (PLAIN + "c,int8,1.2.3\n", "line 4: ms is '1.2.3'"),
        (PLAIN + "c,int8,30 fps\n", "line 4: ms is '30 fps'"),
        (PLAIN + "c,int8,1e999\n", "line 4: .*too long"),
        (PLAIN + "c,int8,-1\n", "line 4: .*negative"),
        (PLAIN + "c,int8,0.00\n", "line 4: the time is 0"),
        (PLAIN + "c,int8,1,5\n", "line 4: it has 4 cells"),
        ("model,ms,note\na,1,5,\n", "line 2: 1,5 is read as two cells"),
        ("model,ms,shape\na,1,5\n", "line 2: shape is '5'"),
        ("model,ms,shape\na,1,x=1xN\n", "line 2: shape x: '1xN' is not a list of sizes"),
    ],
)
def test_a_bad_row_is_named_by_its_line(text, message):
    with pytest.raises(InvalidInput, match=f"in.csv, {message}"):
        read(text)
