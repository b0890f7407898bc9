"""Files as instruments, experiments and spreadsheets write them."""

import io
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cli.running import read_comparisons, read_dataset, refusal, run
from helpers import blobs

import um2l_cvx as um
from um2l_cvx import InputError

X, y = blobs(0, spread=2)
KINDS = np.array([*"uvw"])[y]
TABLE = pd.DataFrame(X, columns=[*"abcd"]).assign(kind=KINDS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="t.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize("names", [[400, 410, 420, 430], [0, 1, 2, 3], [9.5, 7.25, 7, 6.5]])
def test_a_header_of_numbers_is_never_a_row(names):
    spectra = pd.DataFrame(X / 9, columns=names)
    spectra.assign(variety=KINDS).to_csv("t.csv", index=False)
    spectra[:8].to_csv("new.csv", index=False)
    assert run("fit rca t.csv --label last --out m")["n_samples"] == 30
    assert run("predict m new.csv")["n_samples"] == 8
    spectra.assign(v=y).to_csv("t.csv", index=False, header=False)
    run("fit rca t.csv --label last --out unnamed")
    assert "--header or --no-header" in refusal("predict unnamed new.csv")


def test_a_first_row_with_a_class_of_its_own_is_a_row():
    TABLE.assign(kind=["rare", *KINDS[1:]]).to_csv("t.csv", index=False, header=False)
    assert read_dataset("t.csv", label="last").X.tolist() == X.tolist()


def test_a_first_triplet_of_new_names_is_kept_or_refused():
    path = write("Ann,Bo,Cy\n" + "Di,Ed,Flo\nEd,Flo,Di\n" * 9)
    with pytest.raises(InputError, match="--header or --no-header"):
        read_comparisons(path)
    assert len(read_comparisons(path, header=False).X) == 19
    assert len(read_comparisons(path, objects=["Ann", "Bo", "Cy", "Di", "Ed", "Flo"]).X) == 19
    with pytest.raises(InputError, match="--header or --no-header"):
        read_comparisons(write("img1,img2,img3\n" + "img4,img5,img6\n" * 3))


ASKED = np.argsort(np.random.default_rng(0).random((40, 12)))[:, :3]  # anchor, near, far
RIGHT = np.arange(40) % 3 == 0
A, L, R = np.where(RIGHT[:, None], ASKED[:, [0, 2, 1]], ASKED).T
LOGS = {
    "object": ({"a": A, "b": L, "c": R, "chosen": ASKED[:, 1]}, {}),
    "object, unnamed": ({"p": A, "b": L, "c": R, "key": ASKED[:, 1] * 1.0}, {}),
    "side": ({"ref": A, "left": L, "right": R, "resp": np.where(RIGHT, "Right", "left")}, {}),
    "column": ({"query": A, "one": L, "two": R, "choice": np.where(RIGHT, "two", "one")}, {}),
    "code": ({"ref": A, "left": L, "right": R, "choice": RIGHT + 0}, {"coding": "0,1"}),
    "reversed": ({"choice": 2 - RIGHT, "ref": A, "left": L, "right": R}, {"coding": "2,1"}),
    "triads": (
        {"resp": RIGHT + 0, "S1": L, "S2": A, "S3": R},
        {"columns": "answer,left,anchor,right", "coding": "0,1"},
    ),
    "subject": ({"subject": RIGHT + 0, **dict(zip("ijk", ASKED.T, strict=True))}, {}),
    "twice": (
        dict(zip(["head", "winner", "loser"], ASKED.T, strict=True))
        | {"worker_id": "p", "Center": A + 50, "Left": L + 50, "Right": R + 50, "Answer": 0},
        {},
    ),
    "votes": (
        {"id": range(40), "left_vote": 1 - RIGHT, "right_vote": RIGHT + 0, "votes": 7}
        | {"ref_path": A, "left_path": L, "right_path": R, "prompt": "x"},
        {},
    ),
}


@pytest.mark.parametrize("layout", LOGS)
def test_each_layout_of_answers_gives_the_same_triplets_from_a_file_or_a_frame(layout):
    columns, options = LOGS[layout]
    frame = pd.DataFrame(columns)
    frame.to_csv("c.csv", index=False)
    found = read_comparisons("c.csv", **options)
    assert found.X.tolist() == ASKED.tolist()
    assert found.weights is None or found.weights.tolist() == [7] * 40
    if not options:
        assert um.SOE(n_init=1, max_iter=2000).fit(frame).comparisons_.tolist() == ASKED.tolist()
        return
    message = refusal("fit soe c.csv")
    assert "--coding" in message
    assert "drop" not in message
    with pytest.raises(InputError):
        um.SOE().fit(frame)


def test_a_map_remembers_its_coding_for_files_of_that_layout_only():
    pd.DataFrame(LOGS["triads"][0]).to_csv("c.csv", index=False)
    run("fit soe c.csv --columns answer,left,anchor,right --coding 0,1 --n-init 1 --out m")
    pd.DataFrame(LOGS["object"][0]).to_csv("d.csv", index=False)
    assert run("predict m c.csv")["predictions"] == run("predict m d.csv")["predictions"]


@pytest.mark.parametrize("base", [0, 1])
def test_the_position_of_an_odd_one_out_is_decoded(base):
    odd = np.arange(40) % 3
    frame = pd.DataFrame(ASKED).add_prefix("image").assign(choice=odd + base)
    frame.to_csv("c.csv", index=False)
    assert "--odd-one-out" in refusal("fit soe c.csv")
    found = read_comparisons("c.csv", odd_one_out=True)
    assert found.X[::2, 2].tolist() == ASKED[range(40), odd].tolist()


def test_quadruplets_need_their_names_or_a_flag():
    rows = "0,1,2,3\n4,1,3,0\n"
    for header in "", "w,left,h,z\n":
        with pytest.raises(InputError, match="a,b,c,d for quadruplets"):
            read_comparisons(write(header + rows))
    for header, options in [
        ("i,j,k,l\n", {}),
        ("", {"columns": "a,b,c,d"}),
        ("", {"role": "quadruplets"}),
    ]:
        assert read_comparisons(write(header + rows), **options).X[1].tolist() == [4, 1, 3, 0]
    with pytest.raises(InputError, match="quadruplets"):
        um.SOE().fit(pd.DataFrame({"a": A, "b": L, "c": R, "d": RIGHT + 0}))


def test_a_few_impossible_answers_are_left_out_on_request():
    write("head,left,right,winner\n" + "0,1,2,1\n1,3,0,0\n2,0,3,3\n" * 9 + "0,1,2,3\n0,1,2,\n")
    assert "line 29, column 4" in refusal("fit soe t.csv")
    report = run("fit soe t.csv --missing drop --n-init 1")
    assert (report["n_samples"], "2 of 29" in report["warnings"][0]) == (27, True)
    pd.DataFrame(LOGS["code"][0]).to_csv("c.csv", index=False)
    assert "--coding" in refusal("fit soe c.csv --missing drop")


def test_parquet_keeps_the_types_that_it_declares():
    days = pd.to_timedelta([1, 2, 4], unit="D")
    frame = pd.DataFrame(
        {
            "stay": days.as_unit("ms"),
            "on": pd.Timestamp("1970-01-01", tz="UTC") + days,
            "town": pd.Categorical([7, 9, 7]),
            "emb": [[0.5, 1], None, [2, 3]],
            "other": [[1], [1, 2], []],
            "kind": [*"xyy"],
        },
        pd.Index([*"pqr"], name="sample"),
    )
    frame.to_parquet("t.parquet.gzip", compression="gzip")
    options = {"label": "last", "row_id": "sample", "missing": "drop"}
    with pytest.warns(um.DataWarning, match="row 2, column 4"):
        data = read_dataset("t.parquet.gzip", drop=["other"], **options)
    assert data.feature_names == ["stay", "on", "town=7", "emb0", "emb1"]
    assert data.X.tolist() == [[86400, 86400, 1, 0.5, 1], [345600, 345600, 1, 2, 3]]
    assert data.row_names == [*"pqr"]
    assert read_dataset("t.parquet.gzip", label="kind", drop=["emb", "other"]).X.shape == (3, 4)
    with pytest.raises(InputError, match="'other' holds no equally long lists"):
        read_dataset("t.parquet.gzip", **options)


def sheet(rows, merged=None, stored="", stale=True):
    """A workbook whose formulas have the value ``stored``."""
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if merged:
        book.active.merge_cells(merged)
    book.calculation.fullCalcOnLoad = stale
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile("t.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(
                name, re.sub(rb"<v ?/>|<v></v>", f"<v>{stored}</v>".encode(), old.read(name))
            )
    return "t.xlsx"


def test_a_formula_that_was_never_computed_is_refused():
    rows = [[1.5, "=A1-1.5", "x"], [2, "=A2-2", "y"]]
    for stored in "", 0:
        with pytest.raises(InputError, match="line 1, column 2: the formula was never computed"):
            read_dataset(sheet(rows, stored=stored), label="last")
        assert read_dataset("t.xlsx", label="last", drop=["2"]).X.tolist() == [[1.5], [2]]
    computed = read_dataset(sheet(rows, stored=0, stale=False), label="last")
    assert computed.X.tolist() == [[1.5, 0], [2, 0]]


def test_merged_labels_are_filled():
    path = sheet([["kind", "a"], ["x", 1.5], [None, 2], [None, 3], ["y", 4]], merged="A2:A4")
    assert read_dataset(path, label="kind").y.tolist() == [*"xxxy"]


def test_arff_keeps_its_declarations():
    head = "@relation r\n@attribute ill {x,y}\n@attribute region {1,2,3}\n"
    head += "@attribute day date 'dd/MM/yyyy'\n@attribute visits integer\n@data\n"
    path = write(head + "x,3,02/01/1970,2\ny,1,01/02/1970,5\n", "t.arff")
    data = read_dataset(path, label="ill")
    assert data.feature_names == ["region=1", "region=3", "day", "visits"]
    assert data.X.tolist() == [[0, 1, 86400, 2], [1, 0, 31 * 86400, 5]]
    assert "needs --label" in refusal("fit rca t.arff")
    with pytest.raises(InputError, match="line 7: not valid ARFF"):
        read_dataset(write(head + "x,77,02/01/1970,2\n", "t.arff"), label="ill")


@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_points_that_may_group_digits_are_refused(delimiter):
    text = "price;kind\n980;x\n1.250;y\n12.400;x\n".replace(";", delimiter)
    with pytest.raises(InputError, match=r"line 3, column 1.*1250 or 1.25.*--decimal"):
        read_dataset(write(text), label="kind")
    assert read_dataset("t.csv", decimal=",", label="kind").X.sum() == 14630
    assert read_dataset(write(text + f"0.5{delimiter}y\n"), label="kind").X[1, 0] == 1.25


def test_a_full_row_is_no_comment():
    text = "# by hand\nsign,font,a\n#,Arial,1.5\n$,Arial,2\n# a remark, in passing\n# 12,Times,3\n"
    data = read_dataset(write(text), label="sign", drop=["font"])
    assert data.y.tolist() == ["#", "$", "# 12"]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", ["良品", "不良品"]),
        ("gb18030", ["正常", "异常"]),
        ("cp1251", ["норма", "брак"]),
        ("cp1252", ["crème", "piña"]),
        ("cp1252", ["Größe", "Maß"]),
    ],
)
def test_a_windows_code_page_is_read_and_named(encoding, names):
    TABLE.assign(kind=names * 15).to_csv("t.csv", index=False, encoding=encoding)
    assert run("fit rca t.csv --label kind --out m")["encoding"] == encoding
    assert set(um.load("m").classes_) == set(names)


@pytest.mark.parametrize("name", ["data.xlsx", "data.txt"])
def test_a_codebook_is_not_taken_for_the_data(name):
    TABLE.to_excel("data.xlsx", index=False)
    TABLE.to_csv("data.txt", index=False)
    with zipfile.ZipFile("t.zip", "w") as archive:
        archive.write(name, f"2024 {name}")
        archive.writestr("codebook.csv", "code,kind\n1,u\n2,v\n")
    assert "--sheet" in refusal("fit rca t.zip --label kind")
    assert run("fit rca t.zip --label kind --sheet", f"2024 {name}")["n_samples"] == 30


def test_the_hint_for_text_columns_can_be_pasted():
    words = {f"c {j}": np.array(["red", "blue"])[np.arange(30) >> j % 4 & 1] for j in range(15)}
    TABLE.assign(**words).to_csv("t.csv", index=False)
    hint = re.search("fit with (.*) for categories", refusal("fit itml t.csv --label kind"))[1]
    for flags in hint, "--one-hot all":
        assert run(f"fit itml t.csv --label kind --tol 0.1 {flags}")["n_features"] == 34


def test_money_shares_dates_and_long_cells_are_read():
    essay = '"' + "a word, " * 30_000 + '\nand more"'
    text = f"cost,share,day,note,kind\n$58.6,34%,1970-01-02,{essay},x\n"
    text += '"-$1,200",0,1970-01-01T00:01Z,b,y\n'
    data = read_dataset(write(text), label="kind", drop=["note"])
    assert data.X.tolist() == [[58.6, 0.34, 86400], [-1200, 0, 60]]
    with pytest.raises(InputError, match="line 5, column 1"):
        read_dataset(write(text + "?,1%,1970-01-02,c,y\n"), label="kind", drop=["note"])
    for cells in "$1,x\n2 €,y\n", "34%,x\n0.5,y\n":
        with pytest.raises(InputError, match="Use one unit"):
            read_dataset(write("a,kind\n" + cells), label="kind")


def test_what_lies_beyond_the_first_lines_is_read_alike():
    body = "".join(f"{k % 7},{k % 5}.5,{k % 2}\n" for k in range(300))
    tail = "NA,NA,1\n\n# a, b, c, d, e\na,b,kind\n1,2,007,,,\n"
    with pytest.warns(um.DataWarning, match="line 302, column 1"):
        data = read_dataset(write("a,b,kind\n" + body + tail), label="kind", missing="drop")
    assert (len(data.kept), data.X[-1].tolist(), data.y[-1]) == (302, [1, 2], "007")
    with pytest.raises(InputError, match="line 302, column 4: the row has 6 cells"):
        read_dataset(write("a,b,kind\n" + body + "1,2,0,,,9\n"), label="kind")


def test_dates_and_plain_numbers_do_not_stand_in_for_each_other():
    TABLE.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(X[:, 0].round(), "D")).to_csv(
        "t.csv", index=False
    )
    TABLE.assign(day=45292 + X[:, 0].round()).to_csv("serial.csv", index=False)
    for fitted, other in ("t.csv", "serial.csv"), ("serial.csv", "t.csv"):
        run(f"fit itml {fitted} --label kind --tol 0.1 --out m")
        run(f"predict m {fitted}")
        assert "write them alike" in refusal(f"predict m {other}")


def test_questions_without_answers_and_objects_without_names_are_refused():
    write("head,left,right\n0,1,2\n")
    assert "no answers" in refusal("fit soe t.csv")
    write("anchor,near,far\ntea,milk,ale\nNA,NA,NA\n")
    assert "line 3, column 1 ('anchor'): the object is missing" in refusal("fit soe t.csv")
    assert run("fit soe t.csv --missing drop --n-init 1")["n_objects"] == 3
