"""Tables in every format that is read, and data from Python."""

import gzip
import io
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import clengine
from clengine import SpecError
from clengine.plugin import Files, files, text_tables
from clengine.system import encoding
from tiny import write

ROWS = [[0.5, 0.25], [1.5, 2.75]]
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])


def spec_with(inputs, size=2, targets=None, classes=3, **data):
    spec = {
        "groups": {"x": {"size": size}, "y": {"size": classes}},
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": 0.1},
            "leak": {"type": "integral_leak", "group": "y"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 2},
        "data": {"inputs": {"x": inputs}, **data},
    }
    if targets is not None:
        spec["data"]["targets"] = {"y": targets}
        spec["energy"]["teacher"] = {"type": "teacher_forcing", "group": "y"}
        spec["learning"] = {"rule": "equilibrium_propagation"}
        spec["record"] = {"trajectories": "none"}
    return spec


def data_of(spec):
    return clengine.check(spec).job.cohorts[0].setup.data


def read(file, size=2, **keys):
    return data_of(spec_with({"file": file, **keys}, size)).train.inputs["x"].tolist()


def one_hot(targets, count=3, **more):
    """The unit that is 1 in each row, and the classes."""
    data = data_of(spec_with(np.ones((count, 2)), targets=targets, **more))
    rows = data.train.targets["y"]
    assert (np.sort(rows)[:, ::-1] == np.eye(rows.shape[1])[0]).all()
    return rows.argmax(axis=1).tolist(), data.encodings["targets"]["y"].classes


NAMED = {
    "np.savetxt": "# a,b\n0.5,0.25\n1.5,2.75\n",
    "np.savetxt with spaces": "# made in May\n# a b\n0.5 0.25\n1.5 2.75\n# the end\n",
    "np.savetxt with commas in the header": "# a,b\n0.5 0.25\n1.5 2.75\n",
    "a hash without a space": "#a\tb\n0.5\t0.25\n1.5\t2.75\n",
    "a comment above the header": "# a and b\na,b\n0.5,0.25\n# 9,9\n1.5,2.75\n",
    "write.table": '"a" "b"\n"1" 0.5 0.25\n"2" 1.5 2.75\n',
    "write.table with commas": '"a","b"\n"Mazda RX4",0.5,0.25\n"Fiat 128",1.5,2.75\n',
    "write.csv": '"","a","b"\n"1",0.5,0.25\n"2",1.5,2.75\n',
    "write.csv2": '"";"a";"b"\n"1";0,5;0,25\n"2";1,5;2,75\n',
    "pandas": ",a,b\n0,0.5,0.25\n1,1.5,2.75\n",
    "pandas with dates": ",a,b\n2024-01-01,0.5,0.25\n2024-01-02,1.5,2.75\n",
    "aligned": "Values of a run\n\n   a     b\n 0.5  0.25\n 1.5  2.75\n",
    "quotes on all": '"Title"\n"a","b"\n"0.5","0.25"\n"1.5","2.75"\n',
}


@pytest.mark.parametrize("text", NAMED.values(), ids=NAMED)
def test_names_positions_and_all_columns_give_the_same(text):
    path = write(text, "x.dat")
    assert read(path) == read(path, columns="0:2") == read(path, columns=["a", "b"]) == ROWS
    assert read(path, columns=[1, "a"]) == read(path, columns=[1, 0]) == [r[::-1] for r in ROWS]


@pytest.mark.parametrize(
    "above", ["Run 7 of 9\nx\n", "Weights, 2024\nx\n", "# a comment\nTitle\n", "2024 results\nx\n"]
)
def test_titles_above_one_short_column(above):
    assert read(write(above + "2\n", "x.txt"), 1) == [[2]]


def test_a_position_is_not_looked_up_as_a_name():
    path = write("4,10.5,20.5,0\n7,11.5,21.5,1\n3,12.5,22.5,0\n9,13.5,23.5,1\n", "x.csv")
    assert read(path, 1, columns=3) == [[0], [1], [0], [1]]
    assert read(path, columns="0:4:2")[0] == [4, 20.5]
    assert read(path, columns="2:")[0] == [20.5, 0]
    with pytest.raises(SpecError, match="no header, so no column is called '3'"):
        read(path, 1, columns="3")


def test_a_name_may_look_like_a_number_or_a_range():
    path = write("id,2020,10:30\nA,0.5,0.25\nB,1.5,2.75\n", "x.csv")
    assert read(path, columns=["2020", "10:30"]) == ROWS
    with pytest.raises(SpecError, match=r"no column 2020.* needs quotes"):
        read(path, 1, columns=2020, header=True)


@pytest.mark.parametrize("header", ["", "size,weight,kind\n"])
def test_numbers_and_labels_by_position_come_from_the_same_rows(header):
    path = write(header + "0.5,0.25,oak\n1.5,2.75,elm\n", "x.data")
    assert read(path, columns="0:2") == ROWS
    labels = {"file": path, "columns": 2, "one_hot": True}
    assert one_hot(labels, 2, classes=2) == ([1, 0], ["elm", "oak"])


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("0,1\n0.5,0.25\n1.5,2.75\n", {}, "line 1 counts from 0.*'header: true'"),
        ("0,1\n1.0,0.0\n", {}, "line 1 counts from 0"),
        ("0\n0.5\n1.0\n", {}, "line 1 counts from 0"),
        ("0,1,2\n1,2,oak\n3,4,elm\n", {"columns": "0:2"}, "line 1 counts from 0"),
        ("kind,0,1\n7,0.5,0.25\n", {"columns": "1:3"}, "line 1, column 1.*'header: true'"),
        ("a b\n1 0.5 0.25\n2 1.5 2.75\n", {}, "line 1 may be a title"),
        ("a,b\n1,5,2\n2,5,3\n", {"columns": ["a", "b"]}, "line 2 has 3 columns"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", {"columns": "0:2"}, "line 3 has 2 columns"),
        ("kind,a,b\noak,,\nelm,1,2\n", {"columns": "1:3"}, "line 2, column 2: the cell is blank"),
        ("kind,a\noak,about 1\nelm,2\nash,3\n", {"columns": 1}, "line 2, column 2: 'about 1'"),
        ("oak,about 1\nelm,2\noak,3\n", {"columns": 1}, "line 1, column 2: 'about 1'"),
        ("a\n1kg\n2\n3\n", {}, "line 2, column 1: '1kg'"),
        ("a,b\n1,2\n#N/A,3\n", {}, "line 3, column 1: '#N/A' is not a number"),
        ("a,kind\n1,oak\n2,elm\n", {"columns": "oak"}, "line 1: unknown column 'oak'"),
        ("1,2\n", {"columns": "1:3"}, "must lie within 0:2"),
        ("1,2\n", {"columns": -1}, "a position from 0"),
        ("1,2\n", {"columns": []}, "a position from 0"),
        ("1,2\n", {"encoding": "utf-9"}, "unknown encoding 'utf-9'"),
        ("1,2\n", {"sheet": "one"}, "only an .xlsx file"),
        ("", {}, "no row of numbers"),
    ],
)
def test_what_is_unclear_or_wrong_is_refused(text, keys, expected):
    with pytest.raises(SpecError, match=expected):
        read(write(text, "x.csv"), **keys)


@pytest.mark.parametrize(
    ("text", "header", "rows"),
    [
        ("0,1\n0.5,0.25\n1.5,2.75\n", True, ROWS),
        ("0,1\n0.5,0.25\n1.5,2.75\n", False, [[0, 1], *ROWS]),
        ("2019,2020\n0.5,0.25\n1.5,2.75\n", True, ROWS),
        ("a b\n1 0.5 0.25\n2 1.5 2.75\n", True, ROWS),
        (",0,1\n0,0.5,0.25\n1,1.5,2.75\n", None, ROWS),
        ("0,1\n1,0\n", None, [[0, 1], [1, 0]]),
        ("# a,b\n0,1\n0.5,0.25\n", None, [[0, 1], [0.5, 0.25]]),
    ],
)
def test_a_first_row_of_numbers(text, header, rows):
    assert read(write(text, "x.csv"), header=header) == rows


def test_the_shape_of_a_value_settles_whether_its_first_row_counts():
    spec = spec_with(ROWS, classes=2)
    spec["energy"]["link"]["w"] = {"file": write("0,1\n1,0.5\n", "w.csv")}
    assert clengine.check(spec).job.cohorts[0].drawn("link_w").tolist() == [[[0, 1], [1, 0.5]]]
    write("0,1\n0.5,0.25\n1.5,2.75\n", "w.csv")
    with pytest.raises(SpecError, match="'header: true'"):
        clengine.check(spec)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_an_encoding_is_named_and_never_guessed(encoding):
    text = "größe;b\n0,5;0,25\n1,5;2,75\n"
    Path("x.csv").write_bytes(text.encode("utf-8-sig" if encoding == "utf-8" else encoding))
    assert read("x.csv", columns=["Größe", "b"], encoding=encoding) == ROWS
    if encoding != "utf-8":
        with pytest.raises(SpecError, match=r"not UTF-8 text.*'encoding: cp1252'"):
            read("x.csv")


WRITERS = {
    "x.csv.gz": lambda path: FRAME.to_csv(path),
    "x.parquet": lambda path: FRAME.set_axis(["p", "q"]).to_parquet(path),
    "x.xlsx": lambda path: FRAME.to_excel(path, startrow=2, startcol=1),
    "x.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_formats_with_named_columns(name, is_large, monkeypatch):
    monkeypatch.setattr(files, "LARGE_FILE", 0 if is_large else files.LARGE_FILE)
    WRITERS[name](name)
    assert read(name) == read(name, columns=["A", "b"]) == read(name, columns="0:2") == ROWS


def test_formats_of_one_array():
    np.savez("x.npz", ROWS)
    scipy.sparse.save_npz("sparse.npz", scipy.sparse.csr_array(ROWS))
    scipy.io.mmwrite("x.mtx", np.array(ROWS))
    np.save("x.npy", ROWS)
    Path("x.npy.gz").write_bytes(gzip.compress(Path("x.npy").read_bytes()))
    for name in ("x.npz", "sparse.npz", "x.mtx", "x.npy", "x.npy.gz"):
        assert (read(name), read(name, 1, columns=1)) == (ROWS, [[0.25], [2.75]])


def test_the_arrays_of_an_archive_are_chosen_by_name():
    np.savez("x.npz", x=ROWS, y=[7, 8], kind=["oak", "elm"], notes=np.array([{}]))
    assert read("x.npz", columns="x") == ROWS
    assert read("x.npz", 3, columns=["y", "x"]) == [[7, 0.5, 0.25], [8, 1.5, 2.75]]
    assert one_hot({"file": "x.npz", "columns": "kind", "one_hot": True}, 2, classes=2)[0] == [1, 0]
    with pytest.raises(SpecError, match="by name in 'columns': x, y, kind, notes"):
        read("x.npz")
    with pytest.raises(SpecError, match="allow_pickle"):
        read("x.npz", columns="notes")


def test_a_workbook_has_sheets_and_its_faults_have_rows():
    book = openpyxl.Workbook()
    for title, rows in (("good", ROWS), ("bad", [[1, 2], [3, None], [5, 6]])):
        page = book.create_sheet(title)
        for row in (["Measured in May"], ["a", "b"], *rows):
            page.append(row)
    book.save("x.xlsx")
    assert read("x.xlsx") == ROWS
    book.worksheets[0].append(["A cover sheet"])
    book.save("x.xlsx")
    assert read("x.xlsx", columns=["a", "b"]) == ROWS
    with pytest.raises(SpecError, match="line 4, column 'b': the cell is blank"):
        read("x.xlsx", columns=["a", "b"], sheet="bad")
    with pytest.raises(SpecError, match="Did you mean 'good'"):
        read("x.xlsx", sheet="god")


@pytest.mark.parametrize("suffix", ["npy", "npz", "mtx", "parquet", "xlsx", "csv.gz", "mat"])
def test_a_damaged_file_is_named(suffix):
    with pytest.raises(SpecError, match=rf"in .*x\.{suffix}: \w+"):
        read(write("not what its name says\n", f"x.{suffix}"))


def test_a_format_that_needs_an_extra_names_it(monkeypatch):
    monkeypatch.setattr("clengine.plugin.formats.find_spec", lambda name: None)
    with pytest.raises(SpecError, match=r"its extra \[parquet\]"):
        read(write("", "x.parquet"))


def test_a_large_array_is_mapped_and_never_copied(backend):
    rows = np.lib.format.open_memmap("x.npy", "w+", float, (files.LARGE_FILE // 512, 64))
    rows[0] = 1
    rows.flush()
    spec = spec_with({"file": "x.npy"}, 64) | {"record": {"patterns": 1}}
    checked = clengine.check(spec)
    owner = checked.job.cohorts[0].setup.data.train.inputs["x"]
    while not isinstance(owner, np.memmap) and owner.base is not None:
        owner = owner.base
    assert isinstance(owner, np.memmap)
    end = clengine.run(checked, backend=backend)["y_v"].isel(time=-1)
    np.testing.assert_allclose(end.values.ravel(), 6.4)


def test_a_transform_makes_one_array_and_no_other_of_its_size(monkeypatch):
    monkeypatch.setattr(encoding, "BLOCK_ENTRIES", 2**14)
    monkeypatch.setattr(files, "LARGE_FILE", 0)
    rows = np.random.default_rng(0).normal(3, 2, (30_000, 64)).astype(np.float32)
    np.save("x.npy", rows)
    spec = spec_with({"file": "x.npy"}, 64, transform={"x": "(x - mean) / std"})
    spec |= {"dtype": "float32", "record": {"patterns": 1}}
    data_of(spec)  # so that no import is counted
    tracemalloc.start()
    found = data_of(spec).train.inputs["x"]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes
    rows = rows.astype(float)
    np.testing.assert_allclose(found, (rows - rows.mean(axis=0)) / rows.std(axis=0), atol=1e-6)
    rows[20_000, 5] = 100
    with pytest.raises(SpecError, match="row 20000, column 5"):
        data_of(spec_with(rows, 64, transform={"x": "log(50 - x)"}))


def test_a_single_column_with_decimal_commas_is_not_cut_at_them():
    file = write("g\n0,5\n1,25\n2,5\n", "x.csv")
    with pytest.raises(SpecError, match="line 1 may name one column with decimal commas"):
        read(file, 1, columns=0)
    for keys in ({"columns": "g"}, {"header": True}, {"header": True, "columns": 0}):
        assert read(file, 1, **keys) == [[0.5], [1.25], [2.5]]
    assert read(file, 1, header=False, columns=0) == [[0], [1], [2]]
    assert read(file) == [[0, 5], [1, 25], [2, 5]]


def test_a_worker_is_not_sent_the_file_again():
    reader = Files()
    reader.columns(write("a,note\n" + f"1,{'n' * 1000}\n" * 100, "x.csv"), ["a"])
    assert len(pickle.dumps(reader)) < 10_000


CELLS = st.sampled_from(["1", "-2.5", " 3e-2 ", '"4"', "1.234", "0,5", "−6", "", "nan", "x"])
NOTES = st.sampled_from(["oak", "", '"a;b"', '"two\nlines"', '5"', ' "elm"', '"say ""a"""', "# 1"])
LINES = st.one_of(
    st.tuples(st.just("7"), NOTES, st.just("0.1")).map(";".join),
    st.tuples(CELLS, NOTES, CELLS).map(";".join),
    st.sampled_from(["", ";;", "# 1;2;3", "1;a;2;", "1;a;2;3", "1;a"]),
)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(st.lists(LINES, max_size=6), st.integers(1, 40))
def test_reading_in_blocks_gives_what_reading_by_cell_does(lines, block_size):
    text = "\n".join(["a;note;b", *["1;oak;2"] * 7, *lines]) + "\n"

    def outcome():
        table = text_tables.TextTable(lambda: io.StringIO(text), "x", ["a", "b"])
        try:
            labels = table.labels("note")
            return labels.names.tolist(), labels.places.tolist(), table.numbers(["b", "a"]).tolist()
        except ValueError as error:
            return str(error)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_tables, "BLOCK_SIZE", block_size)
        in_blocks = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_tables.TextTable, "_loaded", lambda *_: None)
        assert in_blocks == outcome()


@pytest.mark.parametrize("text", ["a,b\n0.5,0.25\n\n1.5,2.75\n", "a;b\n0,5;0,25\n1,5;2,75\n"])
def test_a_regular_table_is_not_read_cell_by_cell(text, monkeypatch):
    seen, value = [], text_tables.TextTable._value
    monkeypatch.setattr(text_tables.TextTable, "_value", lambda *a: seen.append(a) or value(*a))
    assert read(write(text, "x.csv")) == ROWS
    assert len(seen) <= 1  # the cell that shows a decimal comma


@pytest.mark.parametrize("marker", ["NA", "N/A", "nan", "NULL", "None", "?", "#N/A", "-", ""])
@pytest.mark.parametrize("columns", ["kind", 1])
def test_a_missing_label_is_refused_with_its_line(marker, columns):
    path = write(f"size,kind\n1,oak\n2,{marker}\n3,elm\n", "x.csv")
    expected = "marks a missing label" if marker else "the cell is blank"
    with pytest.raises(SpecError, match=f"x.csv, line 3, column .*{expected}"):
        one_hot({"file": path, "columns": columns, "one_hot": True})


@pytest.mark.parametrize(
    "labels",
    [
        ["oak", None, "elm"],
        ["oak", np.nan, "elm"],
        pd.Series(["oak", None, "elm"], dtype="string"),
        pd.Series(["oak", None, "elm"], dtype="category"),
        pd.DataFrame({"kind": ["oak", None, "elm"]}),
    ],
)
def test_a_missing_label_from_python_is_refused_with_its_row(labels):
    with pytest.raises(SpecError, match=r"row 1: .*label"):
        one_hot(labels)


def test_a_class_may_have_a_name_that_is_close_to_a_marker():
    assert one_hot(["none", "Na", "K"])[1] == ["K", "Na", "none"]
    assert one_hot(["+", "-", "0"])[1] == ["+", "-", "0"]
    fitted = {"targets": {"y": {"classes": ["NA", "EU", "AS"]}}}
    assert one_hot(["EU", "NA", "AS"], fitted=fitted)[0] == [1, 0, 2]


@pytest.mark.parametrize(
    ("labels", "units", "classes"),
    [
        (np.array([2, 0, 2]), [2, 0, 2], ["0", "1", "2"]),
        ([[2.0], [0.0], [1.0]], [2, 0, 1], ["0", "1", "2"]),
        (pd.Series([3, 1, 2], dtype="Int64"), [2, 0, 1], ["1", "2", "3"]),
        ([1000002.0, 1000001.0, -1.0], [2, 1, 0], ["-1", "1000001", "1000002"]),
        (pd.Series(["oak", "ash", "elm"]), [2, 0, 1], ["ash", "elm", "oak"]),
    ],
)
def test_labels_from_python_become_one_hot(labels, units, classes):
    assert one_hot(labels) == (units, classes)


def test_numbers_that_are_no_labels_keep_their_meaning():
    rows = data_of(spec_with(ROWS, targets=[2, 0], classes=1)).train.targets["y"]
    assert rows.tolist() == [[2], [0]]
    for inputs, targets in ((ROWS, [0.5, 1]), (ROWS, [5, 9]), (1.0, [1, 0, 1])):
        with pytest.raises(SpecError, match=r"needs shape \(patterns, 3\)"):
            data_of(spec_with(inputs, targets=targets))


def test_a_data_frame_is_known_by_its_columns():
    frame = pd.DataFrame({"a": pd.array([1, 2], "Int64"), "b": [True, False]})
    test = {"inputs": {"x": frame[["b", "a"]]}, "targets": {"y": ["oak", "elm"]}}
    spec = spec_with(frame, targets=pd.Series(["oak", "elm"]), classes=2, test=test)
    data = data_of(spec)
    assert data.train.inputs["x"].tolist() == data.test.inputs["x"].tolist() == [[1, 1], [2, 0]]
    result = clengine.run(spec, output="first.nc", backend="numpy")
    by_name = clengine.predict(result, pd.DataFrame({"b": [0], "a": [2]}))
    assert by_name.identical(clengine.predict(result, [[2, 0]]))
    assert data_of({"from": "first.nc"}).train.targets["y"].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(SpecError, match=r"entry \[0, 1\] is 'oak', not a number"):
        data_of(spec_with(frame.assign(b="oak")))


def test_predict_takes_the_positions_that_training_took():
    path = write("7,0.5,0.25,0\n8,1.5,2.75,2\n", "x.csv")
    spec = spec_with({"file": path, "columns": "1:3"}, targets={"file": path, "columns": 3})
    result = clengine.run(spec, backend="numpy")
    assert clengine.predict(result, path).identical(clengine.predict(result, ROWS))


@pytest.mark.parametrize("sparse", [scipy.sparse.csr_array, scipy.sparse.coo_matrix])
def test_a_sparse_matrix_is_the_values_that_it_holds(sparse):
    rows, w = [[1, 0.5], [0.5, 0]], [[0, 2, 0], [3, 0, 0]]
    settings = {"energy.link.w": sparse(np.array(w))}
    spec = spec_with(sparse(np.array(rows)))
    first = clengine.run(spec, set=settings, output="first.nc", backend="numpy")
    for result in (first, clengine.run({"from": "first.nc"}, backend="numpy")):
        assert (result["x_input"].values.tolist(), result["link_w"].values.tolist()) == (rows, w)
