import numpy as np
import onnx
import pytest
import safetensors.numpy

import taut
from small_models import assert_same_arrays, mlp, samples

DTYPES = ["bool", "float16", "float32", "float64"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
ARRAYS = {dtype: (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype) for dtype in DTYPES}
ARRAYS |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), np.float32), "größe": np.arange(3)}

WRITERS = [
    pytest.param(".npz", lambda path, arrays: np.savez(path, **arrays), id="npz"),
    pytest.param(".npz", lambda path, arrays: np.savez_compressed(path, **arrays), id="compressed"),
    pytest.param(
        ".safetensors", lambda path, arrays: safetensors.numpy.save_file(arrays, path), id="st"
    ),
]


@pytest.mark.parametrize(("suffix", "write"), WRITERS)
def test_reads_what_others_write(tmp_path, suffix, write):
    write(tmp_path / f"arrays{suffix}", ARRAYS)
    assert_same_arrays(taut.load_tensors(tmp_path / f"arrays{suffix}"), ARRAYS)


@pytest.mark.parametrize(
    ("suffix", "read"), [(".npz", np.load), (".safetensors", safetensors.numpy.load_file)]
)
def test_others_read_what_it_writes(tmp_path, suffix, read):
    taut.save_tensors(tmp_path / f"arrays{suffix}", ARRAYS)
    assert_same_arrays(dict(read(tmp_path / f"arrays{suffix}")), ARRAYS)


@pytest.mark.parametrize("name", ARRAYS)
def test_an_npy_file_goes_both_ways_and_names_its_array(tmp_path, name):
    np.save(tmp_path / "theirs.npy", ARRAYS[name])
    taut.save_tensors(tmp_path / "ours.npy", {name: ARRAYS[name]})

    assert_same_arrays(taut.load_tensors(tmp_path / "theirs.npy"), {"theirs": ARRAYS[name]})
    assert_same_arrays({name: np.load(tmp_path / "ours.npy")}, {name: ARRAYS[name]})


def test_bfloat16_arrives_as_float32(tmp_path):
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    values = np.array([1.5, -256, 2.0**-100], np.float32)
    safetensors.numpy.save_file({"x": values.astype(bfloat16)}, tmp_path / "x.safetensors")
    assert_same_arrays(taut.load_tensors(tmp_path / "x.safetensors"), {"x": values})


def test_changing_a_loaded_array_leaves_the_file_alone(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(3))
    taut.load_tensors(tmp_path / "x.npy")["x"][:] = 1
    assert not np.load(tmp_path / "x.npy").any()


@pytest.mark.parametrize(("suffix", "write"), WRITERS)
def test_a_dataset_reads_rows_from_a_file(tmp_path, suffix, write):
    data = samples(10)
    write(tmp_path / f"data{suffix}", data)

    dataset = taut.Dataset.open(tmp_path / f"data{suffix}")

    assert len(dataset) == 10
    assert dataset.shapes == {name: array.shape for name, array in data.items()}
    assert_same_arrays(dataset.rows([7, 0, 7]), {k: v[[7, 0, 7]] for k, v in data.items()})


def test_datasets_merge_rename_and_select():
    data = samples(10)
    dataset = taut.Dataset({"inputs": data["x"], "unused": np.zeros(3)}).renamed("inputs", "x")
    dataset = dataset.merged({"labels": data["labels"]})

    assert_same_arrays(dataset.selected(["x", "labels"]).load(), data)
    with pytest.raises(taut.InputError, match="unused"):
        len(dataset)
    with pytest.raises(taut.InputError, match="labels"):
        dataset.merged(data)


def test_a_dataset_keeps_its_arrays_alive():
    dataset = taut.Dataset(samples(100_000))
    assert_same_arrays(dataset.load(), samples(100_000))


def first_loss(data):
    trainer = taut.Trainer(mlp().SerializeToString(), taut.CrossEntropy("logits"))
    return trainer.fit(data, batch_size=8, shuffle=False, progress=False)[0].loss


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("labels", [*DTYPES[1:], ">i4"])
def test_any_layout_and_type_that_numpy_saves_trains_alike(tmp_path, write, labels):
    data, path = samples(8), tmp_path / "données.npz"
    write(path, x=np.asfortranarray(data["x"], ">f8"), labels=data["labels"].astype(labels))
    assert first_loss(taut.Dataset.open(path)) == first_loss(data)


@pytest.mark.parametrize("label", [0.5, np.nan, 2.0**63, np.uint64(2**63)])
def test_a_label_that_no_integer_holds_is_refused(tmp_path, label):
    np.savez(tmp_path / "data.npz", x=samples(8)["x"], labels=np.full(8, label))
    with pytest.raises(taut.InputError, match=r'"labels" must be i64.*cannot represent'):
        first_loss(taut.Dataset.open(tmp_path / "data.npz"))


def test_a_pickle_is_never_opened(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(taut.UnsupportedError, match="pickled Python objects"):
        taut.load_tensors(tmp_path / "x.npy")
