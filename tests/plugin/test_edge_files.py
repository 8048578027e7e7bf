"""Edges from files and matrices, and the values that go with them."""

import gzip
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import clengine
from clengine import SpecError
from tiny import write

PATH = [[0, 1], [1, 2], [2, 3]]
WEIGHTS = [0.5, 2, 1]
MATRIX = np.diag(WEIGHTS, 1) + np.diag(WEIGHTS, -1)
DIRECTED = "w * vi * vj**2"


def spec_with(edges, w=1, formula="w * (vi - vj)**2 / 2", groups=("x", "x")):
    term = {"type": "pair", "groups": groups, "edges": edges, "formula": formula}
    return {
        "groups": {name: {"size": 4, "initial": [0, 1, 3, 6]} for name in groups},
        "energy": {"k": term | {"parameters": {"w": w}}},
        "dynamics": {"integrator": {"type": "euler", "dt": 0.1}, "duration": 0.1},
    }


def network(*given, **keys):
    """The edges, and the weight of each."""
    (cohort,) = clengine.check(spec_with(*given, **keys)).job.cohorts
    return cohort.edges["k"].tolist(), cohort.drawn("k_w")[0].tolist()


def names_of(spec):
    return clengine.check(spec).job.cohorts[0].setup.bindings.unit_names


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("g.edgelist", "1 2\n2 3\n3 4\n", {"first": 1}),
        ("g.edgelist", "0 1 {}\n1 2 {'weight': 2, 'color': 'red'}\n2 3 {}\n", {}),
        ("g", "# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n0\t1\n1\t2\n2\t3\n", {}),
        ("out.g", "% sym unweighted\n% 3 4 4\n1 2 \n2 3 \n3 4 \n", {"first": 1}),
        ("g.csv", ",source,target\n0,0,1\n1,1,2\n2,2,3\n", {}),
        ("g.csv", "id,to,from\n7,1,0\n8,2,1\n9,3,2\n", {"columns": ["from", "to"]}),
        ("g.csv", "Target,Type,Source\n1,road,0\n2,rail,1\n3,road,2\n", {}),
        ("g.txt", "0 1 0.5\n1 2 2\n2 3 1\n", {"columns": "0:2"}),
        ("g.txt", "0 1\n1 0\n1 2\n2 2\n2 3\n3 2\n2 1\n", {}),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern symmetric\n4 4 3\n2 1\n3 2\n4 3\n", {}),
    ],
)
def test_lists_as_programs_write_them(name, text, keys):
    assert network({"file": write(text, name), **keys})[0] == PATH


def test_a_compressed_list_from_networkx():
    nx.write_edgelist(nx.path_graph(4), "g.edgelist.gz")
    assert gzip.decompress(Path("g.edgelist.gz").read_bytes()).startswith(b"0 1 {}")
    assert network({"file": "g.edgelist.gz"})[0] == PATH


@pytest.mark.parametrize(
    ("text", "keys", "names"),
    [
        ("c a\na d\nd b\n", {}, "c a d b"),
        ("source,target\nc,a\na,d\nd,b\n", {}, "c a d b"),
        ("p,q\nc,a\na,d\nd,b\n", {"columns": ["p", "q"]}, "c a d b"),
        ("p,q\nc,a\na,d\nd,b\n", {"header": True}, "c a d b"),
        ("c a 0.5\na d 2\nd b 1\n", {"columns": [0, 1]}, "c a d b"),
        ("c a\na d\nd 1\n", {}, "c a d 1"),
        ("907 007\n007 12\n12 NA\n", {"names": True}, "907 007 12 NA"),
        ("vcc 1\n1 2\n2 gnd\n", {"names": True, "header": False}, "vcc 1 2 gnd"),
    ],
)
def test_nodes_are_numbered_as_their_names_first_appear(text, keys, names):
    edges = {"file": write(text, "g.txt"), **keys}
    assert network(edges)[0] == PATH
    assert names_of(spec_with(edges)) == {"x": names.split()}


def test_a_name_is_the_same_unit_in_every_term():
    spec = spec_with(pd.DataFrame({"from": ["c", "a"], "to": ["a", "d"]}))
    spec["energy"]["more"] = {"type": "resistor", "groups": ["x", "x"], "edges": [["d", "c"]]}
    assert clengine.check(spec).job.cohorts[0].edges["more"].tolist() == [[2, 0]]
    assert names_of(spec) == {"x": ["c", "a", "d", ""]}
    spec["groups"]["part"] = {"of": "x", "units": [2, 3]}
    spec["energy"]["more"]["groups"] = ["part", "part"]
    with pytest.raises(SpecError, match="only one of them can have node names"):
        clengine.check(spec)


def test_each_group_has_its_own_names():
    spec = spec_with([["a", "b"], ["b", "b"]], groups=("x", "y"))
    assert names_of(spec) == {"x": ["a", "b", "", ""], "y": ["b", "", "", ""]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2\n2 3\n3 4\n", "'first: 1'"),
        ("10 20\n20 30\n", "'names: true'"),
        ("0 1\n1 2\n2 e\n", "line 3, column 2: 'e' is not a number.*'names: true'"),
        ("0 1 0.5\n1 2 2\n", "'columns: 0:2'"),
        ("p,q\na,b\nb,c\n", "line 1 is text.*'header: true'"),
        ("a,b\nb,NA\nb,c\n", "line 2, column 2: the node is missing"),
        ("a,b\nb,\nb,c\n", "line 2, column 2: the node is missing"),
        ("a b\nb c\nc d\nd e\n", "line 4, column 2: 'e' is one name too many"),
        ("0 1\n1 0\n1 2\n", "repeats edge 0. List each edge once, or each edge both ways"),
        ("0 1\n1 0\n0 1\n1 0\n", "repeats edge"),
        ("a b\nb c\nc A\n", "'a' and 'A' may be one node"),
        ("0 1\n0 1\n", r"repeats edge 0\.$"),
    ],
)
def test_a_doubtful_list_is_refused(text, expected):
    with pytest.raises(SpecError, match=expected):
        network({"file": write(text, "g.txt")})


BOTH_WAYS = "from,to,weight\n0,1,0.5\n1,2,2\n2,1,2\n2,2,9\n2,3,1\n1,0,0.5\n3,2,1\n"


def columns_of(text):
    path = write(text, "g.csv")
    return {"file": path, "columns": ["from", "to"]}, {"file": path, "columns": "weight"}


def test_an_edge_that_is_listed_both_ways_counts_once_with_its_weight():
    edges, weight = columns_of(BOTH_WAYS)
    assert network(edges, weight) == network(edges, WEIGHTS) == (PATH, WEIGHTS)
    assert network(edges, {"init": 7, "bounds": [None, weight]})[1] == WEIGHTS
    result = clengine.run(spec_with(edges, weight), output="first.nc", backend="numpy")
    np.testing.assert_allclose(result["x_v"].isel(time=-1).squeeze(), [0.05, 1.35, 2.9, 5.7])
    assert clengine.run({"from": "first.nc"}, backend="numpy")["k_w"].values.tolist() == WEIGHTS
    with pytest.raises(SpecError, match=r"edge \[1, 2\] has 2 one way and 3 the other"):
        network(*columns_of(BOTH_WAYS.replace("2,1,2", "2,1,3")))


def test_with_a_direction_each_way_is_an_edge():
    edges, weight = columns_of("from,to,weight\n0,1,0.5\n1,0,2\n")
    assert network(edges, weight, DIRECTED) == ([[0, 1], [1, 0]], [0.5, 2])
    with pytest.raises(SpecError, match="joins a unit to itself"):
        network(*columns_of(BOTH_WAYS), DIRECTED)


@pytest.mark.parametrize(
    ("matrix", "symmetry"),
    [
        (MATRIX, "symmetric"),
        (MATRIX, "general"),
        (np.triu(MATRIX), "general"),
        (MATRIX + np.eye(4), "symmetric"),
    ],
)
def test_a_matrix_gives_both_the_edges_and_their_weights(matrix, symmetry):
    sparse = scipy.sparse.coo_array(matrix)
    scipy.io.mmwrite("g.mtx", sparse, symmetry=symmetry)
    scipy.sparse.save_npz("g.npz", sparse)
    for given in ({"file": "g.mtx"}, {"file": "g.npz"}, sparse):
        assert network(given, given) == network(given, matrix) == (PATH, WEIGHTS)
        assert network([[3, 2], [0, 1]], given)[1] == [1, 0.5]


def test_a_decimal_comma_in_a_matrix_is_refused():
    text = "%%MatrixMarket matrix coordinate real general\n% a, b\n4 4 1\n1 2 1,5\n"
    with pytest.raises(SpecError, match="line 4 has a comma"):
        network({"file": write(text, "g.mtx")})


def test_a_matrix_that_is_not_symmetric_has_a_direction():
    matrix = scipy.sparse.csr_array(([0.5, 2], ([0, 1], [1, 0])), (4, 4))
    assert network(matrix, matrix, DIRECTED) == ([[0, 1], [1, 0]], [0.5, 2])
    assert network(matrix)[0] == [[0, 1]]
    with pytest.raises(SpecError, match=r"has 0\.5 one way and 2 the other"):
        network(matrix, matrix)


def test_between_two_groups_every_entry_of_a_matrix_is_an_edge():
    matrix = scipy.sparse.csr_array(([0.5, 0.5, 3], ([0, 1, 2], [1, 0, 2])), (4, 4))
    spec = spec_with([[0, 0]], groups=("x", "y"))
    settings = {"energy.k.edges": matrix, "energy.k.parameters.w": matrix}
    (cohort,) = clengine.check(spec, set=settings).job.cohorts
    assert cohort.edges["k"].tolist() == [[0, 1], [1, 0], [2, 2]]
    assert cohort.drawn("k_w").tolist() == [[0.5, 0.5, 3]]


def test_a_large_sparse_matrix_is_never_written_out():
    size = 10**6
    matrix = scipy.sparse.coo_array(([0.5, 2], ([0, 5], [size - 1, 6])), (size, size))
    spec = spec_with(matrix, matrix) | {"groups": {"x": {"size": size}}}
    assert clengine.check(spec).job.cohorts[0].drawn("k_w").tolist() == [[0.5, 2]]


def test_the_names_of_the_ends_find_their_header_and_their_sheet():
    write("Pipes,,Values\nfrom,to,w\na,b,0.5\nb,c,2\nc,d,1\n", "g.csv")
    with pd.ExcelWriter("g.xlsx") as book:
        pd.DataFrame({"Notes": ["Measured in May"]}).to_excel(book, sheet_name="cover", index=False)
        pd.read_csv("g.csv", skiprows=1).to_excel(book, sheet_name="pipes", index=False)
    for file in ("g.csv", "g.xlsx"):
        assert network({"file": file}, {"file": file, "columns": "w"}) == (PATH, WEIGHTS)


def test_weights_with_decimal_commas_are_not_cut_because_their_number_fits():
    with pytest.raises(SpecError, match="decimal commas"):
        network(PATH, {"file": write("w\n0,5\n2,5\n1,5\n", "w.csv"), "columns": 0})
