"""The fit command."""

import time
from pathlib import Path

import numpy as np

from likelynet.cli.destinations import check_writable
from likelynet.cli.jobs import FitRequest, Job, NetworkJob
from likelynet.cli.terminal import print_lines
from likelynet.tabular.fitting.team import Team, joined


def run_fit(request: FitRequest) -> None:
    with joined(request.settings["device"]) as (team, request.settings["device"]):
        if team.leads:
            check_writable("--out", request.out, request.data)
            check_writable("--report", request.report, request.data, request.out)
        _fit_and_save(request, team)


def _fit_and_save(request: FitRequest, team: Team) -> None:
    started, lines = time.monotonic(), {}
    if request.formula is None:
        job: Job = NetworkJob(request, team)
    else:
        from likelynet.cli.linear_job import LinearJob

        job = LinearJob(request, team)
    if request.report is not None:
        lines["Report"] = _write_report(job, request.report)
    model = job.fit(job.table)
    if team.leads:
        model.roles_ = job.roles._asdict()
        model.save(request.out)
        job.checkpoint.remove()
        if job.checkpoint.resumed_at:
            lines["Resumed"] = f"from step {job.checkpoint.resumed_at:,} of an earlier run"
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
    if not job.team.leads:
        return ""
    model.target_names_ = roles.targets
    part = "A fifth of the rows" if job.split is None else "A fifth of a sample of the rows"
    note = (
        f"{part} ({test.height:,}) was set aside, and this page describes a model fitted to the rest. "
        "The saved model was then fitted again, to all the rows."
    )
    verdict = write_page(model, test, job.target(test), path, roles.weights(test), note)
    return f"{path}: {part.lower()} was set aside for it, and the model then refitted to all\n{verdict}"
