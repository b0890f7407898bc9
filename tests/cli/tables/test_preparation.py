import pytest
from cli.running import read_dataset

from um2l_cvx import DataWarning, InputError, TooLargeError
from um2l_cvx._base.tables import table

GAPS = "a;dose;kind\n1,5;none;x\n?;high;y\n4,5;;y\n9;none;\n3;none;x\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        return read_dataset(tmp_path / "t.csv", **{"label": "last", **options})

    return read


def test_gaps_get_the_mean_or_the_commonest_category_and_labels_are_never_made_up(read):
    with pytest.warns(DataWarning) as heard:
        data = read(GAPS, one_hot=["dose"], missing="impute")
    assert data.X.tolist() == [[1.5, 0, 1], [3, 1, 0], [4.5, 0, 1], [3, 0, 1]]
    assert (data.y.tolist(), data.feature_names) == ([*"xyyx"], ["a", "dose=high", "dose=none"])
    assert "line 5, column 3 ('kind'): the label is missing" in str(heard[0].message)
    assert "filled in from the training rows: 2" in str(heard[1].message)


def test_dropped_rows_leave_no_category_behind(read):
    with pytest.warns(DataWarning):
        data = read(GAPS, one_hot=["dose"], missing="drop")
    assert data.X.tolist() == [[1.5, 1], [3, 1]]
    assert data.kept.tolist() == [True, False, False, False, True]


def test_a_first_row_of_gaps_is_no_header(read):
    with pytest.warns(DataWarning, match="line 1, column 1"):
        assert read("?,?,x\n1,2,x\n3,4,y\n", missing="impute").X[0].tolist() == [2, 3]


def test_categories_that_look_alike_are_refused(read):
    text = "a,kind\nRye,x\nrye,y\n"
    with pytest.raises(InputError, match=r"'Rye' and 'rye' are nearly the same.*--keep a"):
        read(text, one_hot=["a"])
    assert read(text, one_hot=["a"], keep=["a"]).feature_names == ["a=Rye", "a=rye"]


def test_numbers_may_be_categories(read):
    assert read("a,kind\n1,x\n1.0,x\n2,y\n", one_hot=["a"]).feature_names == ["a=1", "a=2"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,kind\n1,x\n2..5,y\n3,x\n", {"missing": "impute"}, "line 3.*not a finite number"),
        ("a,kind\n1,x\ninf,y\n3,x\n", {"missing": "drop"}, "line 3.*not a finite number"),
        ("a,b,kind\n1,,x\n2,,y\n", {"missing": "impute"}, "holds no values.*--drop b"),
        ("a,b,kind\n1,,x\n2,,y\n,3,y\n", {"missing": "drop"}, "none is left.*--drop b"),
        ("a,b,kind\n1,u,x\n2,,y\n", {"one_hot": ["b"]}, "line 3.*--missing drop"),
    ],
)
@pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")
def test_what_the_options_do_not_mend_is_refused(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_categories_count_towards_the_limit(read, monkeypatch):
    monkeypatch.setattr(table, "MAX_CELLS", 300)
    with pytest.raises(TooLargeError, match="each category"):
        read("a,kind\n" + "".join(f"w{k},{k % 2}\n" for k in range(20)), one_hot=["a"])


@pytest.mark.parametrize(
    ("cell", "mark", "labels"),
    [("-1.0", "-1", [1, -1, 2]), ("?", "?", [*"1?2"]), ("", "", ["1", "", "2"])],
)
def test_the_mark_of_an_unlabelled_row_is_spelt_as_the_labels_are(read, cell, mark, labels):
    data = read(f"a,kind\n1.5,1\n2,{cell}\n3,2\n", unlabeled=mark)
    assert (data.y.tolist(), data.unlabeled) == (labels, labels[1])
