import json
import random
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from packing import checked_height
from support.workspace import MEMPLAN
from tilings import HEIGHT, tiling_csv

PLAIN = "id,lower,upper,size\na,0,2,1048576\nb,1,3,8\n"
PACKED = "id,lower,upper,size,offset\na,0,2,1048576,0\nb,1,3,8,1048576\n"


def pack(ws, contents, *flags, status=0):
    (ws.folder / "in.csv").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    done = ws.cli("pack", "in.csv", "-o", "out.csv", *flags, status=status)
    assert (ws.folder / "out.csv").exists() == (status == 0)
    return (ws.folder / "out.csv").read_text() if status == 0 else done.stderr


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN,
        PLAIN.replace("1048576", "1.048576E+06") + "Total,,,1048584\n",
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        ("\ufeff" + PLAIN.replace("\n", "\r")).encode("utf-16-be"),
        PLAIN.replace("\n", "\r\r\n") + "\x1a",
        'id;lower;upper;size\xa0\na;0;2;1\xa0048\xa0576\n b ; 1; "3" ;8\xa0'.encode("cp1252"),
        "Trace of run 3;;;\n\n Size ;ID;Lower;UPPER\n1.048.576;a;0;2\n;;;\n8,0;b;1;3;\n",
        'buffer_id,start,end,size,notes\n"a",0,1,"1,048,576","two\nlines"\nb,1,2,8.0,\n',
    ],
)
def test_spreadsheet_forms_give_the_same_result(ws, contents):
    assert pack(ws, contents) == PACKED


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (PLAIN + "\nc,1,x,3\n", 'line 5: upper: "x" is not a whole number'),
        (PLAIN + "c,5,4,3\n", "line 4: upper: 4 is under 5"),
        (PLAIN + "c,1,2,1.024\n", "fraction or thousands"),
        (PLAIN + "c,1,2,1.05E+06\n", "rounded"),
        (PLAIN + 'c,1,2,3\n"d,1,2,3\n', "line 5: a quote is never closed"),
        (PLAIN.encode("utf-16-le"), "UTF-16 without a byte order mark"),
        (PLAIN.encode("utf-16")[:-1], "UTF-16 is damaged"),
        ("id,lower,size\n", 'no column "upper"'),
        ("id,lower,upper,size,gaps\na,0,9,4,2-3\n", 'column "gaps"'),
        (
            "id,lower,upper,size,offset\na,0,9,4,0\nb,0,9,4,2\n",
            '"a" (line 2) and "b" (line 3) overlap',
        ),
    ],
)
def test_bad_rows_and_columns_are_named(ws, contents, message):
    assert message in pack(ws, contents, status=1)


@pytest.mark.parametrize("name", ["sum", "Total"])
def test_row_with_a_lifetime_is_a_buffer_whatever_its_id(ws, name):
    packed = pack(ws, f"id,lower,upper,size\na,0,2,8\nb,0,2,8\n{name},1,3,16\n")
    assert f"\n{name},1,3,16," in packed


def test_large_instance_is_packed_around_its_fixed_buffers(ws):
    draw = np.random.default_rng(1)
    lower, size = draw.integers(0, 100, 5000), draw.integers(1, 99, 5000)
    fixed = {0: 0, 1: 5000, 2: 20001}
    rows = [f"b{i},{lower[i]},{lower[i] + 40},{size[i]},{fixed.get(i, '')}\n" for i in range(5000)]
    packed = pack(ws, "id,lower,upper,size,offset\n" + "".join(rows), "--effort", "0.01")
    offset = np.array([int(line.rpartition(",")[2]) for line in packed.splitlines()[1:]])
    assert list(offset[:3]) == list(fixed.values())
    for time in range(140):
        live = np.flatnonzero((lower <= time) & (time < lower + 40))
        live = live[np.argsort(offset[live])]
        assert np.all((offset + size)[live[:-1]] <= offset[live[1:]])


def test_alignment_and_fixed_offsets_are_honoured(ws):
    packed = pack(ws, "id,lower,upper,size,alignment,offset\na,0,2,3,,1\nb,0,2,2,8,\n")
    assert packed.splitlines()[1:] == ["a,0,2,3,1,1", "b,0,2,2,8,8"]


def test_ids_stay_text_and_survive_a_round_trip(ws):
    packed = pack(ws, 'id,lower,upper,size\n=1+1,0,1,1\n"x,""y",1,2,1\n')
    assert packed.splitlines()[1:] == ["'=1+1,0,1,1,0", '"x,""y",1,2,1,0']
    assert pack(ws, packed) == packed


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "koi8-r"])
def test_bytes_in_an_id_pass_through_unchanged(ws, encoding):
    name = ("слой" if encoding == "koi8-r" else "déjà").encode(encoding)
    (ws.folder / "in.csv").write_bytes(b"id,lower,upper,size\n" + name + b",0,1,8\n")
    ws.cli("pack", "in.csv", "-o", "out.csv")
    assert (ws.folder / "out.csv").read_bytes().splitlines()[1] == name + b",0,1,8,0"


def test_capacity_tells_impossible_from_not_found(ws):
    tiling = tiling_csv(1, 100, pinwheels=True)
    assert "proved impossible" in pack(ws, tiling, "--capacity", HEIGHT - 1, status=3)
    assert "not found" in pack(ws, tiling, "--capacity", HEIGHT, "--effort", 0, status=3)


@pytest.mark.parametrize("count", [100, 200, 300, 400])
@pytest.mark.parametrize("pinwheels", [False, True])
def test_perfect_tilings_are_solved(ws, count, pinwheels):
    pack(ws, tiling_csv(count, count, pinwheels))
    assert checked_height(ws.folder / "out.csv") == HEIGHT


def test_interrupt_writes_the_best_packing_so_far(ws):
    rng = random.Random(0)
    rows = "".join(
        f"{i},{i},{i + rng.randint(1, 99)},{rng.randint(1, 999)},16\n" for i in range(400)
    )
    (ws.folder / "in.csv").write_text("id,lower,upper,size,alignment\n" + rows)
    command = [MEMPLAN, "pack", "in.csv", "-o", "out.csv", "--time-limit", "600", "--json"]
    with subprocess.Popen(command, cwd=ws.folder, stdout=subprocess.PIPE) as process:
        status = Path(f"/proc/{process.pid}/status")
        while not int(status.read_text().partition("SigCgt:")[2].split()[0], 16) & signal.SIGINT:
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert json.load(process.stdout)["arena_bytes"] == checked_height(ws.folder / "out.csv")
