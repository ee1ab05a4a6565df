import errno
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from command_line import run
from fixtures.make_models import HERE, predictions, table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import likelynet as ln
from likelynet.models import container
from likelynet.storage.loading import BUILDERS

FILES = sorted(HERE.glob("*.safetensors"))
FIRST_OF_EACH_KIND = [
    HERE / f"{name}.v{container.FORMAT_VERSION}.safetensors" for name in ("regressor", "glm")
]
EACH_FILE = pytest.mark.parametrize("path", FILES, ids=[path.stem for path in FILES])


def test_there_is_a_fixture_of_each_kind_in_the_current_format():
    current = [path for path in FILES if path.stem.endswith(f".v{container.FORMAT_VERSION}")]
    assert {type(ln.load(path)) for path in current} == {ln.Regressor, ln.Classifier, ln.GLM}


@EACH_FILE
def test_released_files_open_whole_and_can_be_saved_again(path, tmp_path):
    name, model = path.name.partition(".")[0], ln.load(path)
    model.save(tmp_path / "again")
    for own in (path, tmp_path / "again"):
        want = json.loads(path.with_suffix(".json").read_text())
        np.testing.assert_allclose(predictions(name, own), want, rtol=1e-5, atol=1e-6)
    assert f"format version {path.stem[-1]}" in run("info", path).out
    if name in ("regressor", "classifier", "glm", "cli_event"):
        y = model.predict(table()) if model.predicts_classes else None
        assert ln.report(model, table(), y, tmp_path / "page").rows == 120


@pytest.mark.parametrize("path", FIRST_OF_EACH_KIND, ids=["regressor", "glm"])
@settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(st.data())
def test_a_damaged_file_gives_the_clear_error_or_the_same_model(path, tmp_path, data):
    content = bytearray(path.read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.one_of(st.integers(0, 2000), st.integers(0, len(content))))
        removed = data.draw(st.sampled_from([0, 1, 1, 1, 8, len(content)]))
        content[at : at + removed] = data.draw(
            st.binary(min_size=removed == 1, max_size=min(removed, 8) or 2)
        )
    (damaged := tmp_path / "damaged").write_bytes(content)
    try:
        found = predictions("glm", damaged)
    except ValueError as error:
        found = str(error)
    assert found == predictions("glm", path) or found.startswith(f"{damaged} ")


def test_foreign_and_newer_files(tmp_path, monkeypatch):
    path = tmp_path / "file"
    for content in (
        b"",
        pickle.dumps([1]),
        safetensors.numpy.save({"weight": np.zeros(3)}),
        b"\xff" * 8 + b"{}",
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a likelynet model file"):
            ln.load(path)
    model = ln.load(FILES[0])
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        model.save(path)
    with pytest.raises(ValueError, match="upgrade likelynet"):
        ln.load(path)


@pytest.mark.parametrize("change", [{"width": 10**12}, {"depth": 10**9}, {"members": 2}])
def test_a_size_in_a_file_is_checked_and_never_allocated(change, tmp_path):
    content = container.read_file(FIRST_OF_EACH_KIND[0]).content(BUILDERS)
    network = content["fitted"].network
    network.shape = network.shape._replace(**change)
    container.write_file(tmp_path / "file", content)
    with pytest.raises(ValueError, match="does not describe a valid model"):
        ln.load(tmp_path / "file")


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(failure, tmp_path, monkeypatch):
    (path := tmp_path / "model").write_bytes(b"old")
    write = Path.write_bytes

    def write_half(file, content):
        write(file, content[:100])
        raise failure

    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(type(failure)):
        ln.load(FILES[0]).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
