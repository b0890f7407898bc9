import bz2
import datetime
import io
import lzma
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cli.running import read_comparisons, read_dataset
from scipy import sparse
from scipy.io import savemat

from um2l_cvx import DataWarning, InputError, TooLargeError
from um2l_cvx._base.tables import table
from um2l_cvx._base.tables.preparation import Schema
from um2l_cvx.files import disk

X = [[5.125, 1400.25], [0, 3], [1 / 3, 0], [2.5, 1e-9]]
Y = [1, 1, 2, 2]
ROWS = [["size", "mass", "kind"], *([*row, label] for row, label in zip(X, Y, strict=True))]
CSV = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
FRAME = pd.DataFrame(ROWS[1:], columns=ROWS[0])
ARFF = "% drinks\n@RELATION all drinks\n@attribute\tsize real\n@attribute 'mass' integer\n"
ARFF += "@attribute kind {1, 2}\n@data\n"
SPARSE_ROWS = f"{{0 5.125, 1 1400.25}}\n{{1 3}}\n{{0 {1 / 3},2 2}}\n{{0 2.5,1 1e-9,2 2}}\n"
SVMLIGHT = f"# drinks\n+1 1:5.125 2:1400.25\n1 2:3 # small\n2 1:{1 / 3}\n2 1:2.5 2:1e-9\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    with open(name, "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return name


def zipped(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    return name


def workbook(name, **sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


def read(name, **options):
    return read_dataset(name, needs_label="no label", **options)


WRITERS = {
    "t.xlsx": lambda name: workbook(name, A=ROWS),
    "title.xlsx": lambda name: workbook(name, A=[["Drinks"], [], *([None, *r] for r in ROWS)]),
    "notes.xlsx": lambda name: workbook(name, Notes=[["About"], ["Weighed in 2024."]], A=ROWS),
    "text.xlsx": lambda name: write(name, CSV),
    "t.parquet": FRAME.to_parquet,
    "index.parquet": FRAME.set_axis([7, 3, 9, 1]).astype({"kind": "category"}).to_parquet,
    "lists.parquet": pd.DataFrame({"vector": X, "kind": Y}).to_parquet,
    "t.zip": lambda name: zipped(name, {"README.txt": "a", "d/t.csv": CSV, "_/._t.csv": b"\0"}),
    "t.csv.xz": lambda name: write(name, lzma.compress(CSV.encode())),
}
WITH_THEIR_OWN_LABEL = {
    "t.arff": lambda name: write(name, ARFF + CSV.partition("\n")[2] + "%\n%\n"),
    "sparse.arff": lambda name: write(name, (ARFF + SPARSE_ROWS).replace("\n", "\r\n")),
    "t.txt": lambda name: write(name, SVMLIGHT),
    "t.bz2": lambda name: write(name, bz2.compress(SVMLIGHT.encode())),
    "t.npz": lambda name: np.savez(name, X=X, y=Y, seed=3),
    "other.npz": lambda name: np.savez_compressed(name, points=X, labels=np.array(Y, dtype=str)),
    "t.mat": lambda name: savemat(name, {"X": X, "y": np.array(Y, dtype=float), "note": "hi"}),
    "v4.mat": lambda name: savemat(name, {"X": X, "Y": Y}, format="4"),
    "sparse.mat": lambda name: savemat(name, {"fea": sparse.csc_array(X), "gnd": np.c_[Y]}),
    "cells.mat": lambda name: savemat(name, {"X": X, "y": np.array([*"1122"], dtype=object)}),
}
ALL = WRITERS | WITH_THEIR_OWN_LABEL


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ALL)
def test_every_format_gives_the_same_table(name):
    ALL[name](name)
    for label in ["last", None if name in WITH_THEIR_OWN_LABEL else "kind"]:
        data = read(name, label=label)
        assert (data.X.tolist(), data.y.tolist()) == (X, Y)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.zip", "t.npz", "t.mat", "t.bz2"])
def test_a_file_cut_short_is_called_damaged(name):
    ALL[name](name)
    with open(name, "r+b") as file:
        file.truncate(len(file.read()) // 2)
    with pytest.raises(InputError, match="damaged"):
        read(name, label="last")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("t.xlsx", "openpyxl", "excel"), ("t.parquet", "pyarrow", "parquet")],
)
def test_a_missing_library_is_named_with_its_extra(name, module, extra, monkeypatch):
    ALL[name](name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"needs {module}.*um2l-cvx\[{extra}\]"):
        read(name, label="last")


def test_one_of_several_parts_is_never_guessed():
    workbook("t.xlsx", Old=ROWS[:3], New=ROWS)
    zipped("t.zip", {"old.csv": CSV[:40], "new": CSV, "older.csv": ""})
    np.savez("t.npz", old=X[:2], new=X, y=Y)
    for name, flag in [("t.xlsx", "--sheet"), ("t.zip", "--sheet"), ("t.npz", "--array")]:
        with pytest.raises(InputError, match=f"(?i)'old.*{flag}"):
            read(name, label="last")
        with pytest.raises(InputError, match="but not 'newer'"):
            read(name, sheet="newer", label="last")
        assert read(name, sheet="new", label="last").X.tolist() == X
    assert read("t.xlsx", sheet="3", label="last").X.tolist() == X


def test_a_stored_number_has_no_decimal_mark():
    workbook("t.xlsx", A=[["a", "b", "kind"], [1.234, "0,5", "x"], [2.125, 1.125, "y"]])
    for decimal in None, ",":
        assert read("t.xlsx", decimal=decimal, label="kind").X.tolist() == [
            [1.234, 0.5],
            [2.125, 1.125],
        ]


@pytest.mark.parametrize("value", ["#DIV/0!", datetime.date(2024, 5, 1), None, "=1+1"])
def test_a_faulty_cell_is_named_with_its_sheet(value):
    workbook("t.xlsx", A=[*ROWS[:2], [1, value, 1], *ROWS[2:]])
    with pytest.raises(InputError, match=r"sheet 'A', line 3, column 2 \('mass'\)"):
        read("t.xlsx", label="kind")


def test_sparse_files_line_up_whatever_columns_they_use():
    trained = read(write("a", "1 0:1 1:2 3:4\n2 2:3\n"))
    later = read(write("b", "1 1:7\n1 2:5\n"), schema=Schema.of({}, trained.feature_names, 4))
    assert later.X.tolist() == [[0, 7, 0, 0], [0, 0, 5, 0]]
    for schema in Schema.of({}, None, 3), Schema.of({}, [*"abc"], 3):
        with pytest.raises(InputError, match="--index-base"):
            read("b", schema=schema)
        assert read("b", schema=schema, index_base=1).X.tolist() == [[7, 0, 0], [0, 5, 0]]
        assert read("b", schema=schema, index_base=0).X.tolist() == [[0, 7, 0], [0, 0, 5]]
        assert read(write("c", "1 3:7\n"), schema=schema).X.tolist() == [[0, 0, 7]]
        assert read(write("c", "1 0:7\n"), schema=schema).X.tolist() == [[7, 0, 0]]


def test_labels_that_are_kept_apart_are_never_a_feature():
    np.savez("t.npz", X=X, y=Y, other=Y[::-1])
    assert read_dataset("t.npz").X.tolist() == X
    assert read("t.npz", label="other").y.tolist() == Y[::-1]
    with pytest.raises(InputError, match="Pass --label y"):
        read("t.npz", label="1")
    np.savez("t.npz", X=np.transpose(X), y=Y)
    with pytest.raises(InputError, match="transpose"):
        read("t.npz")


def test_an_arff_file_may_hold_text_dates_and_gaps():
    head = (
        "@relation r\n@attribute Class {é,'a b'}\n@attribute day date 'yyyy'\n@attribute u real\n"
    )
    write("t.arff", head + "@data\né,2020,1.5\n% a remark\n'a b',2021,?\n")
    with pytest.raises(InputError, match=r"line 8, column 3 \('u'\): the value is missing"):
        read("t.arff")
    with pytest.warns(DataWarning, match="filled in"):
        data = read("t.arff", drop=["day"], missing="impute")
    assert (data.X.tolist(), data.y.tolist()) == ([[1.5], [1.5]], ["é", "a b"])
    with pytest.raises(InputError, match="line 6: not valid ARFF"):
        read(write("t.arff", head + "@data\né,2020\n"))


def test_comparisons_in_other_formats():
    triplets = [[0, 1, 2], [3, 1, 0]]
    savemat("c.mat", {"X": X, "triplets": np.add(triplets, 1.0)})
    assert read_comparisons("c.mat", index_base=1).X.tolist() == triplets
    np.save("c.npy", triplets)
    pd.DataFrame(np.fliplr(triplets), columns=["far", "near", "anchor"]).to_parquet("c.parquet")
    workbook("c.xlsx", Data=ROWS, Triplets=triplets)
    for name in ("c.npy", "c.parquet", "c.xlsx"):
        assert read_comparisons(name, role="triplets").X.tolist() == triplets
    np.savez("c.npz", triplets=triplets, y=[1, -1])
    with pytest.raises(InputError, match="may be the answers"):
        read_comparisons("c.npz")


@pytest.mark.parametrize("name", ["t.xlsx", "t.zip", "t.bz2", "t.csv.xz"])
def test_what_unpacks_beyond_the_limit_is_refused(name, monkeypatch):
    content = b"1,2\n" * 100_000
    if name == "t.xlsx":
        with zipfile.ZipFile(workbook(name, A=ROWS), "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/sharedStrings2.xml", content)
    elif name == "t.zip":
        zipped(name, {"t.csv": content})
    else:
        write(name, (bz2 if name == "t.bz2" else lzma).compress(content))
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", len(content) - 1)
    with pytest.raises(TooLargeError):
        read(name, label="last")


def test_a_text_counts_as_often_as_it_is_repeated(monkeypatch):
    pd.DataFrame({"a": 1.5, "kind": ["x" * 1000] * 100}).to_parquet("t.parquet")
    workbook("t.xlsx", A=[[1.5, "x" * 1000]] * 100)
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", 90_000)
    for name in ("t.parquet", "t.xlsx"):
        with pytest.raises(TooLargeError):
            read(name, label="last")


@pytest.mark.parametrize("name", ALL)
def test_the_limit_on_cells_holds_for_every_format(name, monkeypatch):
    ALL[name](name)
    monkeypatch.setattr(table, "MAX_CELLS", 7)
    with pytest.raises(TooLargeError):
        read(name, label="last")


def test_a_small_file_that_declares_a_huge_table_is_refused():
    write("t.svm", "1 2000000000:1\n2 1:1\n")
    savemat("t.mat", {"X": sparse.csc_array((2_000_000, 100))})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**4)}
    )
    zipped("t.npz", {"X.npy": header.getvalue()})
    attributes = "".join(f"@attribute a{j} real\n" for j in range(7000))
    write("t.arff", f"@relation r\n{attributes}@data\n" + "{}\n" * 10_000)
    book = openpyxl.Workbook()
    for row in range(1, 4000):
        book.active.cell(row, 16_384 if row == 1 else 1, 1)
    book.save("t.xlsx")
    for name in ("t.svm", "t.mat", "t.npz", "t.arff", "t.xlsx"):
        with pytest.raises(TooLargeError):
            read(name, label="last")
