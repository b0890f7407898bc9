import json
import struct

import numpy as np
import pytest
from cli.running import read_comparisons
from helpers import REFERENCE, X8, Y8, reference_case, reference_names
from scipy.io import savemat

from um2l_cvx import InputError
from um2l_cvx.cli.tables.matrix import read_matrix
from um2l_cvx.cli.tables.write import write_matrix
from um2l_cvx.files.json_problem import read_problem

NAMED = "Ann,Bo,Cy\nBo,Di,Ann\nCy,Ann,Di\n"


@pytest.fixture
def file(tmp_path):
    def file(text, name="c.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return file


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2\n3,1,0\n",
        "i;j;k\n0;1;2\n3;1;0\n",
        "Judgements\n\n0 1 2\n3 1 0\n",
        "id,a,b,c\n7,0,1,2\n8,3,1,0\n",
        "far,Anchor,near\n2,0,1\n0,3,1\n",
        "0.0e+00 1.0e+00 2.0e+00\n3.0e+00 1.0e+00 0.0e+00\n",
    ],
)
def test_numbered_triplets(file, text):
    assert read_comparisons(file(text)).X.tolist() == [[0, 1, 2], [3, 1, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "head,left,right,winner\n0,1,2,1\n3,0,1,1\n",
        "head,left,right,winner\n0,1,2,left\n3,0,1,Right\n",
        "puid,winner,loser,right,head,left,time\nann,1,2,2,0,1,0.5\nbo,1,0,1,3,0,\n",
        "Center,Left,Right,Answer,Alg Label\n0,1,2,1,Test\n3,0,1,1,Test\n",
    ],
)
def test_a_log_of_answers_gives_head_winner_and_the_other(file, text):
    assert read_comparisons(file(text)).X.tolist() == [[0, 1, 2], [3, 1, 0]]


def test_answers_that_repeat_an_option_need_no_names(file):
    found = read_comparisons(file("0,1,2,1\n3,0,1,1\n2,3,0,0\n"))
    assert found.X.tolist() == [[0, 1, 2], [3, 1, 0], [2, 0, 3]]


def test_an_answer_is_not_taken_for_a_header(file):
    found = read_comparisons(file("0,1,2,left\n3,1,0,left\n"), drop=["4"])
    assert found.X.tolist() == [[0, 1, 2], [3, 1, 0]]


def test_counts_and_votes_are_weights(file):
    found = read_comparisons(file("count,anchor,far,near\n2,0,2,1\n0,3,0,1\n"))
    assert (found.X.tolist(), found.weights.tolist()) == ([[0, 1, 2], [3, 1, 0]], [2, 0])
    found = read_comparisons(file("anchor,near,far,votes_near,votes_far\nA,B,C,2,1\nC,B,A,1,0\n"))
    assert list(map("".join, found.X)) == ["ABC", "ACB", "CBA"]
    assert found.weights.tolist() == [2, 1, 1]
    assert found.lines == [2, 2, 3]
    found = read_comparisons(file("anchor;near;far;weight\n0;1;2;0,5\n1;0;2;1e12\n"))
    assert found.weights.tolist() == [0.5, 1e12]
    for count in "-1", "x":
        with pytest.raises(InputError, match="line 2, column 4"):
            read_comparisons(file(f"anchor,near,far,count\n0,1,2,{count}\n"))


@pytest.mark.parametrize("text", ["3,1,0\n", "odd,a,b\n0,3,1\n", "a,b,c,odd\n3,0,1,0\n"])
def test_an_odd_one_out_gives_two_triplets_on_request(file, text):
    assert read_comparisons(file(text), odd_one_out=True).X.tolist() == [[3, 1, 0], [1, 3, 0]]
    if "odd" in text:
        with pytest.raises(InputError, match="--odd-one-out"):
            read_comparisons(file(text))


@pytest.mark.filterwarnings("error")
def test_counting_from_one(file):
    path = file("1,2,3\n4,2,1\n")
    assert read_comparisons(path, objects=4, index_base=1).X.tolist() == [[0, 1, 2], [3, 1, 0]]
    assert read_comparisons(path, objects=6, index_base=0).X[0].tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="'0' is not a whole number from 1 to 4"):
        read_comparisons(file("0,2,3\n"), objects=4, index_base=1)


def test_named_triplets(file):
    rows = [line.split(",") for line in NAMED.splitlines()]
    assert read_comparisons(file(NAMED)).X.tolist() == rows
    assert read_comparisons(file("anchor,near,far\n" + NAMED)).X.tolist() == rows
    assert read_comparisons(file("x,y,z,\n" + NAMED.replace("\n", ",\n"))).X.tolist() == rows
    positions = read_comparisons(file(NAMED), objects=["Di", "Cy", "Bo", "Ann"])
    assert positions.X.tolist() == [[3, 2, 1], [2, 0, 3], [1, 3, 0]]
    assert read_comparisons(file("70,8,900\n"), names=True).X.tolist() == [["70", "8", "900"]]


@pytest.mark.parametrize(
    ("text", "objects", "message"),
    [
        ("0,2,1\n3,1.5,0\n", None, "line 2, column 2: '1.5' is not a whole number"),
        ("0,2,1\n3,-1,0\n", None, "line 2, column 2"),
        ("0,1,2\n3,l,0\n4,5,6\n", None, "line 2, column 2.*--names"),
        ("1,2,3\n3,4,1\n", 4, "line 2, column 2.*count from 1"),
        ("0,1\n1,2\n", None, "3 or 4 objects"),
        ("anchor,near,far,seconds\n0,1,2,3\n1,0,3,2\n", None, "'seconds'.*no part of a comparison"),
        (NAMED.replace("\n", ",sure\n"), None, "--columns"),
        (NAMED, ["Ann", "Bo", "Cy"], "line 2, column 2: no object is named 'Di'"),
        (NAMED, ["Ann", "Bo", "Cy", "Di", "Bo"], "several rows are named 'Bo'"),
    ],
)
def test_faulty_comparisons(file, text, objects, message):
    with pytest.raises(InputError, match=message):
        read_comparisons(file(text), objects=objects)


@pytest.mark.parametrize("name", ["m.csv", "m.npy", "m.mat"])
@pytest.mark.parametrize("shape", [(3,), (1,), (3, 3), (1, 3, 3), (2, 3, 3), (3, 3, 3)])
def test_a_matrix_reads_back_exactly(tmp_path, name, shape):
    array = np.random.default_rng(0).normal(size=shape)
    write_matrix(tmp_path / name, array)
    assert np.array_equal(read_matrix(tmp_path / name, shape), array)


@pytest.mark.parametrize(
    "text", ["0,1\n2,0.5\n0.5,3\n", ",0,1\n0,2,0.5\n1,0.5,3\n", "2;0,5\n0,5;3"]
)
@pytest.mark.filterwarnings("ignore:.*names the rows")
def test_a_matrix_from_pandas_or_a_spreadsheet(file, text):
    assert read_matrix(file(text), (2, 2)).tolist() == [[2, 0.5], [0.5, 3]]


def test_matlab_variables(tmp_path):
    path, M = tmp_path / "m.mat", np.arange(18.0).reshape(2, 3, 3)
    cells = np.empty(2, dtype=object)
    cells[:] = list(M)
    savemat(path, {"Ms": cells, "iterations": 7})
    assert np.array_equal(read_matrix(path, M.shape), M)
    savemat(path, {"A": M[0], "B": M[1], "iterations": 7})
    with pytest.raises(InputError, match="--variable"):
        read_matrix(path, (3, 3))
    assert np.array_equal(read_matrix(path, (3, 3), variable="B"), M[1])


def test_a_matlab_file_may_also_hold_a_string(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    # A string is an opaque object, of class 17, which has no dimensions.
    reference = element(6, struct.pack("<II", 13, 0)) + element(5, struct.pack("<ii", 6, 1))
    reference = element(14, reference + element(1, b"") + element(6, bytes(24)))
    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    string = element(14, element(6, struct.pack("<II", 17, 0)) + names + reference)
    path = tmp_path / "m.mat"
    savemat(path, {"M": X8[:2], "title": "ab"}, do_compression=True)
    saved = path.read_bytes()
    path.write_bytes(saved[:128] + string + saved[128:])
    assert np.array_equal(read_matrix(path, (2, 2)), X8[:2])


def test_factors_in_a_cell_array_may_differ_in_rank(tmp_path):
    cells = np.empty(3, dtype=object)
    cells[:] = [X8[1:3], X8[3:4], np.zeros((0, 0))]
    savemat(tmp_path / "m.mat", {"Ls": cells})
    L = read_matrix(tmp_path / "m.mat", (3, 2, 2), factor=True)
    expected = [X8[1:3].T @ X8[1:3], np.outer(X8[3], X8[3]), np.zeros((2, 2))]
    assert L.transpose(0, 2, 1) @ L == pytest.approx(np.array(expected))


def test_a_matrix_from_an_npz_file(tmp_path):
    M = np.arange(18.0).reshape(2, 3, 3)
    np.savez(tmp_path / "m.npz", M=M, X=X8)
    assert np.array_equal(read_matrix(tmp_path / "m.npz", M.shape), M)


def test_faulty_matrices(file, tmp_path):
    with pytest.raises(InputError, match=r"is 1 x 3, but the problem needs 3 x 3.*--components"):
        read_matrix(file("1,2,3\n"), (3, 3))
    assert read_matrix(file("1,2,3\n"), (3, 3), factor=True).shape == (1, 3)
    np.save(tmp_path / "o.npy", np.array([{}, {}]), allow_pickle=True)
    for path in (tmp_path / "o.npy", file("", "e.npy"), file("MATLAB 7.3", "t.mat")):
        with pytest.raises(InputError, match="damaged"):
            read_matrix(path, (2,))


@pytest.mark.parametrize("name", reference_names())
def test_reference_problems_are_read_as_stated(name):
    problem, expected = read_problem(REFERENCE / f"{name}.json"), reference_case(name)[0]
    np.testing.assert_equal(problem.arguments(), expected.arguments())


def test_lmnn_may_be_described_by_labels(file):
    case = {"problem": "LMNNProblem", "args": {"X": X8.tolist(), "y": Y8.tolist()}}
    assert read_problem(file(json.dumps(case))).n_triplets == 8 * 3 * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"problem": }', "line 2, column 12"),
        ("[1]", "does not describe a problem"),
        ('{"problem": "Path", "args": {}}', "Unknown problem 'Path'"),
        ('{"problem": "GNMDSProblem", "args": {"lam": 1, "lam": 2}}', "'lam' is repeated"),
        ('{"problem": "GNMDSProblem", "args": {"comparisons": [], "lamb": 1}}', "Allowed: .*lam"),
        ('{"problem": "GNMDSProblem", "args": {"comparisons": [[0,1,2]]}, "fix": {}}', "UM2L"),
    ],
)
def test_faulty_problems(file, text, message):
    with pytest.raises(InputError, match=message):
        read_problem(file(text))
