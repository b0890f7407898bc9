from itertools import permutations

import pandas as pd
import pytest
from helpers import X8

import um2l_cvx as um
from um2l_cvx import InputError
from um2l_cvx._base.tables.comparisons import Answers
from um2l_cvx._base.tables.table import Table


def read(header, *rows, **options):
    table = Table("T", names := header.split(","), pd.DataFrame(map(list, rows)), "row")
    return Answers(table, dict(enumerate(names)), **options).read()


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("names", [("anchor", "near", "far"), ("Query", " Positive", "NEGATIVE")])
def test_roles_are_read_in_any_order(names, order):
    assert read(",".join(names[j] for j in order), order).objects.tolist() == [[0, 1, 2]]


@pytest.mark.parametrize("header", ["a,b,c", "query,b,c", "a,b,c,d", "0,1,2"])
def test_names_that_say_nothing_leave_the_order_alone(header):
    assert read(header, range(header.count(",") + 1)) is None


def test_two_names_settle_the_third():
    assert read("item,far,near", (0, 2, 1)).objects.tolist() == [[0, 1, 2]]


def test_a_response_log_gives_head_winner_and_the_other():
    rows = [(0.3, 7, 10, 7, 1), (0.2, 3.0, 10, 5, 3), (0.9, "Right", 1, 2, 4)]
    found = read("time,winner,head,left,right", *rows)
    assert found.objects.tolist() == [[10, 7, 1], [10, 3, 5], [1, 4, 2]]
    assert found.columns.tolist() == [[2, 3, 4], [2, 4, 3], [2, 4, 3]]
    assert found.weights is None


@pytest.mark.parametrize("header", ["anchor,near,far,count", "i,j,k,Count"])
def test_a_count_is_a_weight_and_not_a_fourth_object(header):
    found = read(header, ("a", "b", "c", "2"), ("b", "c", "d", "0"))
    assert found.objects.repeat(found.weights.astype(int), axis=0).tolist() == [["a", "b", "c"]] * 2


def test_votes_weigh_a_triplet_and_its_reverse():
    found = read("votes_far,anchor,near,far,votes_near", (1, 0, 1, 2, 4), (3, 3, 4, 5, 0))
    assert found.objects.tolist() == [[0, 1, 2], [0, 2, 1], [3, 5, 4]]
    assert (found.weights.tolist(), found.rows.tolist()) == ([4, 1, 3], [0, 0, 1])


@pytest.mark.parametrize(("header", "row"), [("odd,a,b", (9, 1, 2)), ("a,b,c,odd", (1, 9, 2, 9))])
def test_an_odd_one_out_gives_two_triplets_on_request(header, row):
    assert read(header, row, odd_one_out=True).objects.tolist() == [[1, 2, 9], [2, 1, 9]]
    with pytest.raises(InputError, match="odd one out"):
        read(header, row)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("head,left,right,winner", (5, 6, 7, 1), r"row 0, column 4 \('winner'\): '1' is none of"),
        ("anchor,near,far,count", (0, 1, 2, -1), "'count'.*cannot be negative, but this is -1"),
        ("anchor,near,far,count", (0, 1, 2, "many"), "'many' is not a finite number"),
        ("anchor,near,far,votes_near", (0, 1, 2, 3), "'votes_far' is needed"),
        ("anchor,head,near,far", (0, 1, 2, 3), "Both 'anchor' and 'head'"),
        ("a,b,anchor", (0, 1, 2), "do not say which is which"),
    ],
)
def test_an_unclear_table_is_refused(header, row, message):
    with pytest.raises(InputError, match=message):
        read(header, row)


@pytest.mark.parametrize(
    "pose",
    [
        lambda rows: um.LMNNProblem(X8, rows).triplets,
        lambda rows: um.UM2LProblem(X8, rows).triplets,
        lambda rows: um.GNMDSProblem(rows).comparisons,
    ],
)
def test_a_bare_problem_reads_a_frame_by_name(pose):
    frame = pd.DataFrame({"anchor": [0, 3], "far": [2, 0], "near": [1, 2]})
    assert pose(frame).tolist() == [[0, 1, 2], [3, 2, 0]]
    with pytest.raises(InputError, match=r"counts or votes.*weights="):
        pose(frame.assign(count=[2, 1]))
