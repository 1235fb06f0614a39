import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import io, sparse

from histomark.errors import HistomarkError
from histomark.mipl.files import find_data_file, read_bagset, write_bagset
from histomark.mipl.splits import read_splits, stratified_splits, write_splits

BAGS = [np.array([[1.0, 0], [0, 4], [5, 6]]), np.array([[7.0, 8]]), np.array([[0.0, 0], [2, 9]])]
SETS = [[1, 3], [2], [3, 2]]
LABELS = [1, 2, 3]


def cells(bag=np.asarray, labels=np.float64, columns=3):
    table = np.empty((3, columns), dtype=object)
    for row in range(3):
        values = (bag(BAGS[row]), labels(SETS[row]), labels([LABELS[row]]), np.zeros(2))
        for column in range(columns):
            table[row, column] = values[column]
    return table


def saved(folder, **variables):
    io.savemat(folder / "set.mat", variables)
    return folder / "set.mat"


def save_v73(path, table):
    """MATLAB's layout: a 512-byte header, axes reversed, cells as references, sparse matrices as groups."""
    with h5py.File(path, "w", userblock_size=512) as file:
        data = file.create_dataset("data", table.shape[::-1], dtype=h5py.ref_dtype)
        data.attrs["MATLAB_class"] = np.bytes_("cell")
        for (row, column), value in np.ndenumerate(table):
            name = f"#refs#/{row}-{column}"
            if sparse.issparse(value):
                node = file.create_group(name)
                node.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
                node.update(data=value.data, ir=np.uint64(value.indices), jc=np.uint64(value.indptr))
            else:
                node = file.create_dataset(
                    name, data=np.atleast_2d(value).T if value.size else np.uint64([0, 0])
                )
                node.attrs.update({} if value.size else {"MATLAB_empty": np.uint8(1)})
            data[column, row] = node.ref
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def assert_is_the_example(bagset):
    assert [bag.tolist() for bag in bagset.bags] == [bag.tolist() for bag in BAGS]
    assert bagset.candidates.tolist() == [[True, False, True], [False, True, False], [False, True, True]]
    assert bagset.labels.tolist() == [0, 1, 2]


SAVINGS = {
    "plain": {},
    "four columns": {"columns": 4},
    "small integers": {"bag": np.uint8, "labels": np.uint16},
    "column vectors": {"labels": lambda numbers: np.float64(numbers)[:, None]},
    "sparse": {"bag": sparse.csc_matrix},
    "classes with gaps": {"labels": lambda numbers: 10 * np.int32(numbers)},
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_every_way_of_saving_gives_the_same_bags(tmp_path, saving):
    table = cells(**SAVINGS[saving])
    assert_is_the_example(read_bagset(saved(tmp_path, data=table)))
    assert_is_the_example(read_bagset(save_v73(tmp_path / "large.mat", table)))


def test_what_is_written_has_the_authors_layout(tmp_path):
    write_bagset(tmp_path / "copy.mat", read_bagset(saved(tmp_path, data=cells())))
    assert_is_the_example(read_bagset(tmp_path / "copy.mat"))
    assert [cell.tolist() for cell in io.loadmat(tmp_path / "copy.mat")["data"][2]] == [
        BAGS[2].tolist(),
        [[2, 3]],
        [[3]],
    ]


@pytest.mark.parametrize("arrange", [sparse.csc_matrix, np.transpose])
@pytest.mark.parametrize("in_struct", [False, True])
def test_a_partial_label_set_is_read_as_bags_of_one(tmp_path, arrange, in_struct):
    variables = {
        "data": BAGS[0],
        "partial_target": arrange(np.array([[1.0, 1, 0], [0, 1, 1]])),
        "target": arrange(np.array([[1.0, 0, 0], [0, 1, 1]])),
    }
    bagset = read_bagset(saved(tmp_path, **({"faces": variables} if in_struct else variables)))
    assert np.array_equal(bagset.bags, BAGS[0][:, None])
    assert bagset.candidates.tolist() == [[True, False], [True, True], [False, True]]
    assert bagset.labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, np.empty((0, 0)), "Bag 2 of .* is empty"),
        (0, np.array([[1, np.nan]]), "Bag 2 of .* holds NaN"),
        (0, np.ones((2, 3)), "Bag 2 of .* has 3 features"),
        (1, np.empty((0, 0)), "Bag 2 of .* has no candidate"),
        (1, np.array([0, 1]), "candidate labels of bag 2 .* found 0.* add 1"),
        (1, np.array([1.5]), "found 1.5"),
        (1, np.ones((2, 2)), "not a row or a column"),
        (2, np.array([1, 2]), "Bag 2 of .* has 2 true labels"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, column, value, message):
    table = cells()
    table[1, column] = value
    for path in (saved(tmp_path, data=table), save_v73(tmp_path / "large.mat", table)):
        with pytest.raises(HistomarkError, match=message):
            read_bagset(path)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"trainIndex": [1]}, "no variable called data; it has trainIndex"),
        ({"data": np.ones((4, 3))}, "Save a cell array"),
        ({"data": cells(columns=2)}, r"shape \(3, 2\)"),
        ({"data": cells(labels=lambda numbers: "tumour")}, "not a row or a column of numbers"),
        ({"data": np.ones((4, 3)), "partial_target": np.ones((2, 5))}, "each of the 4 rows"),
    ],
)
def test_another_kind_of_file_is_refused(tmp_path, variables, message):
    with pytest.raises(HistomarkError, match=message):
        read_bagset(saved(tmp_path, **variables))


def test_a_cut_file_is_refused(tmp_path):
    for path in (saved(tmp_path, data=cells()), save_v73(tmp_path / "large.mat", cells())):
        whole = path.read_bytes()
        for length in range(0, len(whole), len(whole) // 20):
            path.write_bytes(whole[:length])
            with pytest.raises(HistomarkError, match=path.name):
                read_bagset(path)


def test_a_folder_stands_for_its_one_data_file(tmp_path):
    path = saved(tmp_path, data=cells())
    (tmp_path / "._set.mat").touch()
    assert find_data_file(tmp_path) == path
    (tmp_path / "other.MAT").touch()
    with pytest.raises(HistomarkError, match=r"other\.MAT, set\.mat"):
        find_data_file(tmp_path)


def test_splits_are_read_in_the_order_of_their_numbers(tmp_path):
    io.savemat(tmp_path / "index10.mat", {"trainIndex": np.uint16([1, 3]), "testIndex": np.uint16([2])})
    io.savemat(tmp_path / "index2.mat", {"trainIndex": [2.0, 1.0], "testIndex": [3.0]}, oned_as="column")
    found = [(split.name, split.train.tolist(), split.test.tolist()) for split in read_splits(tmp_path, 3)]
    assert found == [("index2", [1, 0], [2]), ("index10", [0, 2], [1])]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ([1, 2], [2, 3], "bag 2 more than once"),
        ([1], [4], "up to 4, but .* has 3"),
        ([1], [2], "up to 2, but .* has 3"),
        ([0], [1], "add 1"),
        ([1], [], "no test"),
    ],
)
def test_a_bad_split_is_refused(tmp_path, train, test, message):
    io.savemat(tmp_path / "index1.mat", {"trainIndex": train, "testIndex": test})
    with pytest.raises(HistomarkError, match=message):
        read_splits(tmp_path, 3)


@pytest.mark.parametrize(("bags", "kind"), [(20, np.uint16), (65_536, np.uint32)])
def test_written_splits_are_one_based_rows(tmp_path, bags, kind):
    splits = stratified_splits(np.arange(bags) % 2, 1)
    write_splits(tmp_path / "index", splits)
    stored = io.loadmat(tmp_path / "index/index1.mat")["testIndex"]
    assert stored.dtype == kind
    assert stored.tolist() == [(splits[0].test + 1).tolist()]
    assert np.array_equal(read_splits(tmp_path / "index", bags)[0].train, splits[0].train)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=6, max_size=80).map(np.array), st.integers(0, 99))
def test_drawn_splits_part_each_class_seventy_to_thirty(labels, seed):
    first, _ = stratified_splits(labels, 2, seed)
    assert sorted([*first.train, *first.test]) == list(range(len(labels)))
    assert set(labels[first.train]) == set(labels)
    assert (
        np.abs(np.bincount(labels[first.test], minlength=5) - 0.3 * np.bincount(labels, minlength=5)).max()
        < 0.51
    )
    assert np.array_equal(stratified_splits(labels, 1, seed)[0].test, first.test)


def test_drawn_splits_differ_by_number_and_by_seed():
    splits = [split for seed in (0, 1) for split in stratified_splits(np.arange(60) % 3, 3, seed)]
    assert len({tuple(split.test) for split in splits}) == 6
