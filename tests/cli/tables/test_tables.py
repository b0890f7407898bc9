import gzip

import numpy as np
import pytest
from cli.running import read_dataset

from um2l_cvx import DataWarning, InputError, TooLargeError
from um2l_cvx._base.tables import table
from um2l_cvx._base.tables.preparation import Schema
from um2l_cvx.cli.tables.write import csv_text, write_csv
from um2l_cvx.files import disk

CLEAN = "size,mass,kind\n5.1,1400.25,Café\n-0.125,3,Café\n7,0.5,tea\n2.5,12,tea\n"
BODY = CLEAN.split("\n", 1)[1]
X = [[5.1, 1400.25], [-0.125, 3], [7, 0.5], [2.5, 12]]
Y = ["Café", "Café", "tea", "tea"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_dataset(path, **{"label": "kind", **options})

    return read


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", " "),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "grouped by points": GERMAN.replace("1400", "1.400"),
    "grouped by commas": CLEAN.replace("1400.25", '"1,400.25"'),
    "grouped by spaces": GERMAN.replace("1400", "1\xa0400"),
    "minus sign": CLEAN.replace("-", "−"),
    "separator hint": "sep=;\r\n" + GERMAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "titles": "Survey of drinks\nExported 2024-01-05\n\n" + CLEAN,
    "padded titles": "Survey of drinks;;\nYear;2024;\n;;\n" + GERMAN,
    "title as wide as the table": "Drinks, by size, 2024\n" + CLEAN,
    "comments": "# made by a script, v2\n" + CLEAN + "# end\n",
    "numpy header": "# " + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", " \n "),
    "margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "repeated header": CLEAN.replace("7,", "size,mass,kind\n7,"),
    "label in another case": CLEAN.replace("kind", " KIND"),
    "decomposed accent": CLEAN.replace("é", "e\u0301", 1),
    "gzip": gzip.compress(GERMAN.encode("cp1252")),
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    data = read(SAVED[form])
    assert (data.X.tolist(), data.y.tolist(), data.feature_names) == (X, Y, ["size", "mass"])


@pytest.mark.parametrize("label", ["3", "-1", "last"])
@pytest.mark.parametrize("text", [BODY, "A title\n\n" + BODY, GERMAN.split("\n", 1)[1]])
def test_no_row_is_lost_without_a_header(read, text, label):
    data = read(text, label=label)
    assert (data.X.tolist(), data.y.tolist(), data.feature_names) == (X, Y, None)


def test_numbers_may_name_columns(read):
    assert read("400,410,kind\n" + BODY).feature_names == ["400", "410"]
    counted = "0,1,2\n" + BODY.replace("Café", "0").replace("tea", "1")
    with pytest.raises(InputError, match="--header or --no-header"):
        read(counted, label="last")
    assert read(counted, header=True, label="last").X.tolist() == X


@pytest.mark.parametrize("corner", [",", "", "Unnamed: 0,"], ids=["pandas", "R", "pandas twice"])
def test_a_data_frame_s_row_names_are_left_out(read, corner):
    rows = "".join(f"{at},{line}\n" for at, line in enumerate(BODY.splitlines()))
    with pytest.warns(DataWarning, match="names the rows"):
        assert read(f"{corner}size,mass,kind\n{rows}").X.tolist() == X


def test_a_title_that_might_be_a_header_is_reported(read):
    with pytest.warns(DataWarning, match="line 1.*read as a title"):
        assert read("Drinks, 2024\n" + BODY, label="last").X.tolist() == X


@pytest.mark.parametrize("label", ["kind", "last"])
@pytest.mark.parametrize("units", ["cm,g,", "[cm],[cm],", "1/s,,-", "(m),(kg),(text)", "-,-,-"])
def test_a_row_of_units_is_skipped_with_a_warning(read, units, label):
    with pytest.warns(DataWarning, match="line 2.*read as units"):
        data = read(f"size,mass,kind\n{units}\n{BODY}", label=label)
    assert (data.X.tolist(), data.y.tolist(), data.feature_names) == (X, Y, ["size", "mass"])


@pytest.mark.parametrize(
    "first", ["big,heavy,tea", "5.l,14oo,milk", "?,?,milk", "#REF!,#REF!,milk"]
)
def test_a_faulty_row_is_not_taken_for_units(read, first):
    with pytest.raises(InputError, match="line 2, column 1"):
        read(f"size,mass,kind\n{first}\n{BODY}")


@pytest.mark.filterwarnings("error")
def test_a_first_column_of_large_distinct_whole_numbers_is_remarked_on(read):
    text = "".join(f"{5791070 * k % 9999991},{k / 4},{k % 2}\n" for k in range(1, 21))
    with pytest.warns(DataWarning, match="column 1 holds distinct large whole numbers.*--drop 1"):
        read(text, label="last")
    assert read(text, label="last", keep=["1"]).X.shape == (20, 2)


def test_missing_cells_are_counted_truly(read):
    text = "".join(f"{k}.5 {'?' if k % 4 < 3 else 3.25} {k % 2}\n" for k in range(21))
    with pytest.raises(InputError, match=r"line 1, column 2.*16 cells are missing.*--missing drop"):
        read(text, label="last")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("word", ["É", "½", "5€", "a²", "°C", "‰", "–x", "“q”", "Ærø", "µm"])
def test_a_few_unusual_letters_do_not_mislead_the_decoder(word, encoding):
    for rows in (1, 2, 30, 500):
        for text in ("a;kind\n" + f"1;{word}\n" * rows, "1,b\n" * rows + f"2,{word}"):
            assert disk.decode(text.encode(encoding), "t.csv") == text


def test_a_note_below_the_table_is_reported(read):
    with pytest.warns(DataWarning, match="line 7"):
        assert read(CLEAN + "\nSource: our own\n").X.tolist() == X


FAULTS = [
    (CLEAN.replace("7,", ","), r"t\.csv, line 4, column 1 \('size'\): the value is missing"),
    (CLEAN.replace(",3,", ",NaN,"), r"line 3, column 2 \('mass'\): the value is missing"),
    (CLEAN.replace(",3,", ",1e999,"), "line 3, column 2.*not a finite number"),
    (CLEAN.replace(",3,", ",1_0,"), "line 3, column 2.*'1_0'"),
    ("T\n\n" + CLEAN.replace("5.1", "5.l"), "line 4, column 1.*'5.l'"),
    (CLEAN.replace("5.1", "#DIV/0!"), "line 2, column 1"),
    (CLEAN.replace("0.5,tea", "0.5"), "line 4, column 3.*label is missing"),
    (CLEAN.replace("0.5,tea", "0,5,tea"), "line 4, column 4: the row has 4 cells"),
    (CLEAN.replace(",Café\n-", ',"Café\n-'), "line 2, column 3: a quotation mark"),
    (CLEAN + "3.5", "line 6, column 3"),
    (CLEAN + "Total,14.5,1415.75\n", "line 6.*summary"),
    (GERMAN.replace("2,5", "2.5"), "column 1.*decimal mark"),
    ("a;kind\n1,234;x\n2,500;y\n", "line 2, column 1.*1.234 or 1234.*--decimal"),
    (CLEAN.replace("kind", "kinds"), "no column 'kind'.*Did you mean 'kinds'"),
    (CLEAN.replace("mass", "kind"), "columns 2 and 3 are both named"),
    ("a,kind\n1,1\n2,NA\n3,2\n", "line 3, column 2.*label is missing"),
    ("a,kind\n" + "".join(f"0.5,{k}.5\n" for k in range(20)), "--task regression"),
    ("full name,a,kind\nAnn,1,x\nBo,2,y\n", 'line 2, column 1.*text.*--drop "full name"'),
    ("ID,a,kind\n7,1,x\n9,2,y\n12,2,y\n", "looks like an id.*--drop ID"),
    (GERMAN.replace(";", ",").replace("7,", "7,0,"), "line 1 has 3 names.*decimal commas"),
    (b"a,kind\n1,x\0y\n2,zz", "zero byte"),
    (b"a,kind\n1,x\0y\n2,z", "zero byte"),
    ("", "is empty"),
    ("size,mass,kind\n", "no rows"),
    (b"PK\x03\x04\x14\0\0\0\x08\0", "Save the table as CSV"),
    (b"a,kind\n1,\x81\n", "line 2.*--encoding"),
    (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
]


@pytest.mark.parametrize(("content", "message"), FAULTS, ids=range(len(FAULTS)))
def test_a_fault_is_named_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("first", ["5.1,14oo,Café", "5.1,,Café", "#N/A,3,Café", "5.1"])
def test_a_faulty_first_row_is_not_taken_for_a_header(read, first):
    with pytest.raises(InputError, match="line 1, column"):
        read(f"{first}\n{BODY}", label="last")


def test_options_settle_what_is_ambiguous(read):
    text = "a;kind\n1,234;x\n2,500;y\n"
    assert read(text, decimal=",").X.tolist() == [[1.234], [2.5]]
    assert read(text, decimal=".").X.tolist() == [[1234], [2500]]
    text = "id,a,kind\n7,1,x\n9,2,y\n12,2,y\n"
    assert read(text, drop=["ID"]).feature_names == ["a"]
    assert read(text, keep=["id"]).feature_names == ["id", "a"]
    assert read(text, row_id="id").row_names == ["7", "9", "12"]


def test_labels_are_numbers_only_if_nothing_is_lost(read):
    assert read("a,kind\n1,1\n2,1.0\n3,-1\n").y.tolist() == [1, 1, -1]
    assert read("a,kind\n1,01\n2,1\n").y.tolist() == ["01", "1"]
    assert read("a,kind\n1,None\n2,mild\n").y.tolist() == ["None", "mild"]


def test_a_model_s_columns_are_found_by_name(read):
    assert (
        read(CLEAN, label=None, schema=Schema.of({}, ["MASS", "size"], 2)).X.tolist()
        == np.fliplr(X).tolist()
    )
    with pytest.raises(InputError, match=r"lacks 1 .* 'height'"):
        read(CLEAN, schema=Schema.of({}, ["size", "height"], 2))
    with pytest.raises(InputError, match="fitted on 3"):
        read(CLEAN, schema=Schema.of({}, None, 3))


def test_sizes_beyond_the_limits_are_refused(read, monkeypatch):
    monkeypatch.setattr(disk, "MAX_TEXT_BYTES", 1000)
    for content in (CLEAN + BODY * 50, gzip.compress((CLEAN + BODY * 50).encode())):
        with pytest.raises(TooLargeError):
            read(content)
    monkeypatch.setattr(table, "MAX_CELLS", 10)
    with pytest.raises(TooLargeError, match="cells"):
        read(CLEAN)


def test_written_text_is_never_a_formula():
    rows = [["=1+1", -1], ["@x", -2.5], [" +a", "b"], ["a;=b", 0.1]]
    assert csv_text(rows) == "'=1+1,-1\n'@x,-2.5\n' +a,b\n\"a;=b\",0.1\n"


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz"])
def test_what_is_written_reads_back(tmp_path, name):
    labels = ["=A1", "'=A1", 'say "a, b"', "é;", "-x"]
    write_csv(tmp_path / name, [["a", "kind"], *([1 / 3, label] for label in labels)])
    data = read_dataset(tmp_path / name, label="kind")
    assert (data.y.tolist(), data.X[0, 0]) == (labels, 1 / 3)
