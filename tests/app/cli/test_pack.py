import json
import random

import pytest
import typer
from typer.testing import CliRunner

from app.cli.commands.pack import pack
from app.files.buffer_table import read_table, write_table
from partitioner.errors import InvalidInput, NoPlan
from partitioner.memory import Buffer, allocate
from tests.partitioner.memory.reference import full_load, tiling

PLAIN = "id,lower,upper,size\né,0,2,4096\nb,1,3,8\n"


def as_csv(buffers):
    rows = [f"{n},{b.lower},{b.upper},{b.size}" for n, b in enumerate(buffers)]
    return "\n".join(["id,lower,upper,size", *rows])


def run(*arguments, stdin=None):
    app = typer.Typer()
    app.command()(pack)
    return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.encode(),
        PLAIN.replace("0,2,4096", "0E+00,2.00e+00,4.096E+03").encode(),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + PLAIN.replace(",", ";").replace("4096", "4 096,00")).encode(),
        'Buffers, by size\n,,,\n Size ,ID,Upper,lower,,\n"4,096",é,2,0,,\n\n8.0, b ,3,1'.encode(),
        "id,lower,upper,size,offset\né,0,2,4096,7\nb,1,3,8,\n".encode(),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(data):
    table = read_table(data, "in.csv")
    assert table.buffers == [Buffer(0, 2, 4096), Buffer(1, 3, 8)]
    written = write_table(table, [0, 4096]).decode()
    assert written == "id,lower,upper,size,offset\né,0,2,4096,0\nb,1,3,8,4096\n"


def test_other_columns_and_legacy_encodings_survive_and_formulas_stay_text():
    data = b"note,id,lower,upper,size\ncaf\xe9,=1+1,0,1,2\n@x,-3,0,1,2\n"
    assert write_table(read_table(data, "in.csv"), [0, 2]) == (
        b"id,lower,upper,size,offset,note\n'=1+1,0,1,2,0,caf\xe9\n-3,0,1,2,2,'@x\n"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("title\nid,lower,upper\n", "line 2: the header lacks size"),
        ("id,lower,upper,size,Size\n", "line 1: two columns are named size"),
        (PLAIN + "\nc,0,1,big\n", "line 5: size is 'big'"),
        (PLAIN + '"c\nd",0,1,1\ne,0,1\n', "line 6: size is empty"),
        (PLAIN + "c,0,1,1.024\n", "line 4: size is '1.024'"),
        (PLAIN + "c,0,1,1.05E+06\n", "line 4: size is '1.05E"),
        (PLAIN + "c,0,1,1,024\n", "line 4: it has 5 cells"),
        (PLAIN + "Total,1,5,4104\n", "line 4: it totals the rows above"),
        (PLAIN + "c,0,1,-1\n", "line 4: size is -1"),
        (PLAIN + "c,2,2,1\n", r"line 4: upper \(2\) must be greater"),
        (PLAIN + "b,0,1,1\n", "line 4: the id 'b' is already used on line 3"),
        ("id;lower;upper;size\na;0;1;1,000\n", "line 2: size is '1,000'"),
        ("id,lower,upper,size,alignment\na,0,1,1,16\n", "line 2: it asks for an alignment of 16"),
    ],
)
def test_a_bad_row_is_named_by_its_line(text, message):
    with pytest.raises(InvalidInput, match=f"in.csv.*{message}"):
        read_table(text.encode(), "in.csv")


def test_the_table_goes_to_a_file_or_alone_to_standard_output(tmp_path):
    placed = "id,lower,upper,size,offset\né,0,2,4096,0\nb,1,3,8,4096\n".encode()
    result = run("-", "-o", tmp_path / "out.csv", stdin=PLAIN.encode())
    assert (tmp_path / "out.csv").read_bytes() == placed
    assert "4,104 bytes (the least possible)" in result.stdout
    assert run(tmp_path / "out.csv").stdout_bytes == placed


def test_json_counts_aligned_bytes():
    report = json.loads(run("-", "--json", "--alignment", 64, stdin=PLAIN.encode()).stdout)
    assert report["size"] == report["lower_bound"] == 4096 + 64
    assert report["offsets"] == {"é": 0, "b": 4096}


def test_cannot_fit_is_told_from_found_no_fit(tmp_path):
    source, target = tmp_path / "in.csv", tmp_path / "out.csv"
    source.write_text(as_csv(tiling(1, 150)))
    with pytest.raises(NoPlan, match="cannot fit in 1,023 bytes: 1,024 are live"):
        run(source, "--capacity", 1023, "-o", target)
    with pytest.raises(NoPlan, match="found no fit in 1,024 bytes"):
        run(source, "--capacity", 1024, "--effort", 0, "-o", target)
    assert not target.exists()
    assert "fits in 1,024" in run(source, "--capacity", 1024, "-o", target).stdout


def test_a_capacity_that_only_the_search_can_rule_out():
    problems = (full_load(random.Random(seed), capacity=6, length=14) for seed in range(500))
    buffers = next(each for each in problems if allocate(each).size > 6)
    with pytest.raises(NoPlan, match=r"cannot fit in 6 bytes: .* ruled out every layout"):
        run("-", "--capacity", 6, stdin=as_csv(buffers))


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*absent"):
        run(tmp_path / "absent.csv")
    with pytest.raises(InvalidInput, match=r"cannot write .*absent"):
        run("-", "-o", tmp_path / "absent" / "out.csv", stdin=PLAIN.encode())
