"""Streaming, several processes, and resuming. Limits are lowered, so that small files count as large."""

import gzip
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from command_line import run
from polars.testing import assert_frame_equal

import likelynet as ln
from likelynet import read_table
from likelynet.data import sampling
from likelynet.data.files import file

LIMITS = {"LARGE_CELLS": 1000, "LARGE_BYTES": 1000, "PIECE_CELLS": 12_000, "PIECE_BYTES": 40_000}
SAMPLE = {"SAMPLE_CELLS": 1, "FEWEST_SAMPLE_ROWS": 3000}


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=(2, 40_000)), rng.choice(["a", "b", 'two\n"lines"'], 40_000)
    y = np.sin(2 * x[0]) + x[0] * x[1] + (kind == "a") + 0.3 * rng.normal(size=40_000)
    whole = pl.DataFrame({"x": x[0], "z": x[1], "kind": kind, "y": y})
    whole[30_000:].write_parquet("test.parquet")
    return whole[:30_000]


def lower_limits(monkeypatch):
    for module, values in ((file, LIMITS), (sampling, SAMPLE)):
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def nll(model):
    test = pl.read_parquet("test.parquet")
    return -ln.nll_scorer(ln.load(model), test, test["y"])


@pytest.mark.parametrize("form", ["csv", "gzip", "utf-16", "parts"])
def test_pieces_add_up_to_the_whole(table, monkeypatch, form):
    table = table.with_columns(day=pl.Series(["13/01/2024"] + ["02/03/2024"] * 29_999))
    text = "A title\r\n\r\n" + table.write_csv(separator=";", decimal_comma=True)
    content = text.encode("utf-16" if form == "utf-16" else "utf-8")
    Path("data").write_bytes(gzip.compress(content) if form == "gzip" else content)
    table[:7].write_parquet("part 1")
    table[7:].select(table.columns[::-1]).write_parquet("part 2", row_group_size=1000)
    source = "part *" if form == "parts" else "data"
    whole = read_table(source)
    lower_limits(monkeypatch)
    assert_frame_equal(read_table(source), whole)


def test_a_stray_cell_far_down_is_named_and_leaves_no_output(table, monkeypatch):
    table[:500].write_csv("small.csv")
    run("fit", "small.csv", "--target", "y", "--out", "model", "--preset", "fast")
    table.with_columns(table["z"].cast(pl.String).scatter(25_000, "oops")).write_csv("data.csv")
    lower_limits(monkeypatch)
    for command in (["fit", "data.csv", "--target", "y"], ["predict", "model", "data.csv"]):
        with pytest.raises(SystemExit, match="column 'z', row 25002: 'oops'"):
            run(*command, "--out", "result.csv")
        assert not Path("result.csv").exists()


def test_a_file_sorted_by_its_target_streams_to_the_same_model(table, monkeypatch):
    table.write_parquet("shuffled.parquet")
    table.sort("y").with_row_index("id").write_parquet("sorted.parquet", row_group_size=2000)
    options = ["--target", "y", "--family", "normal", "--preset", "fast"]
    run("fit", "shuffled.parquet", *options, "--out", "whole")
    lower_limits(monkeypatch)
    assert "30,000 rows" in run("fit", "sorted.parquet", *options, "--drop", "id", "--out", "streamed").out
    assert nll("streamed") == pytest.approx(nll("whole"), abs=0.01)
    run("predict", "streamed", "sorted.parquet", "--keep", "id", "x", "--out", "result.parquet")
    result = pl.read_parquet("result.parquet")
    assert result["id"].to_list() == list(range(30_000))
    np.testing.assert_allclose(result["mean"], ln.load("streamed").predict(table.sort("y")), atol=1e-5)
    assert json.loads(run("evaluate", "streamed", "test.parquet", "--json").out)["nll"] == pytest.approx(
        nll("streamed")
    )


def test_rare_targets_reach_the_sample(table, monkeypatch):
    share = table["y"].rank().cast(pl.Float64) / 30_001
    table.with_columns(
        y=share.scatter(29_000, 0.0), label=pl.Series(["a", "b"] * 15_000).scatter(28_000, "rare")
    ).write_parquet("data")
    lower_limits(monkeypatch)
    run("fit", "data", "--target", "label", "--out", "model", "--preset", "fast")
    assert ln.load("model").classes_.tolist() == ["a", "b", "rare"]
    run("fit", "data", "--target", "y", "--out", "model", "--preset", "fast")
    assert ln.load("model").family_.support.holds(0.0)


RANK = f"""
import os, pathlib
from likelynet.cli import main
from likelynet.data import sampling
from likelynet.data.files import file
vars(file).update({LIMITS})
vars(sampling).update({SAMPLE})
pathlib.Path("rank " + os.environ["RANK"]).write_text(str(os.getpid()))
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the test finds and kills a process by its number")
def test_two_ranks_with_uneven_shares_and_a_resumed_fit(table):
    ordered = table.sort("y")
    ordered[:24_000].write_parquet("part 1", row_group_size=24_000)
    ordered[24_000:].write_parquet("part 2")
    fit = [
        "fit",
        "part *",
        "--target",
        "y",
        "--family",
        "normal",
        "--preset",
        "fast",
        "--checkpoint-every",
        "0.2",
        "--out",
    ]
    run(*fit, "single")
    Path("rank.py").write_text(RANK)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        "rank.py",
    ]
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "env": {**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
    }
    with subprocess.Popen([*torchrun, *fit, "team"], **options) as first:
        while first.poll() is None and not Path("team.checkpoint").exists():
            time.sleep(0.01)
        assert first.poll() is None, first.stdout.read()
        os.kill(int(Path("rank 1").read_text()), signal.SIGKILL)
        first.communicate()
    assert not Path("team").exists()
    second = subprocess.run([*torchrun, *fit, "team"], **options)
    assert second.stdout.count("Resumed") == 1, second.stdout
    assert not Path("team.checkpoint").exists()
    assert nll("team") == pytest.approx(nll("single"), abs=0.01)
