"""The fit command."""

import time
from pathlib import Path

import numpy as np

from likelynet.cli.destinations import check_writable
from likelynet.cli.jobs import FitRequest, Job, NetworkJob
from likelynet.cli.terminal import print_lines


def run_fit(request: FitRequest) -> None:
    started = time.monotonic()
    check_writable("--out", request.out, request.data)
    check_writable("--report", request.report, request.data, request.out)
    if request.formula is None:
        job: Job = NetworkJob(request)
    else:
        from likelynet.cli.linear_job import LinearJob

        job = LinearJob(request)
    lines = {}
    if request.report is not None:
        lines["Report"] = _write_report(job, request.report)
    model = job.fit(job.table)
    model.roles_ = job.roles._asdict()
    model.save(request.out)
    print_lines(
        job.summary(model) | lines | {"Saved": f"{request.out}, after {time.monotonic() - started:.1f} s"}
    )


def _write_report(job: Job, path: Path) -> str:
    from likelynet.diagnostics.page import write_page

    table, roles = job.table, job.roles
    groups = (
        np.arange(table.height)
        if roles.group is None
        else table[roles.group].rank("dense").to_numpy().astype(int) - 1
    )
    aside = (
        np.random.default_rng(job.request.settings["random_state"]).permutation(groups.max() + 1) % 5 == 0
    )[groups]
    test, model = table.filter(aside), job.fit(table.filter(~aside))
    model.target_names_ = roles.targets
    note = (
        f"A fifth of the rows ({test.height:,}) was set aside, and this page describes a model fitted to the rest. "
        "The saved model was then fitted again, to all the rows."
    )
    verdict = write_page(model, test, job.target(test), path, roles.weights(test), note)
    return f"{path}: a fifth of the rows was set aside for it, and the model then refitted to all\n{verdict}"
