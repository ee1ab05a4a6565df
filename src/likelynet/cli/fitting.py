"""The fit command."""

import time
from pathlib import Path

import numpy as np

from likelynet.cli.destinations import check_writable
from likelynet.cli.jobs import FitRequest, Job, NetworkJob
from likelynet.cli.terminal import print_lines
from likelynet.tabular.estimator import Model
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
    if request.report is None:
        model = job.fit(job.table)
    else:
        model, lines["Report"] = _fit_and_report(job, request.report)
    if team.leads:
        model.roles_ = job.roles._asdict()
        model.save(request.out)
        job.checkpoint.remove()
        if job.checkpoint.resumed_at:
            lines["Resumed"] = f"from step {job.checkpoint.resumed_at:,} of an earlier run"
        print_lines(
            job.summary(model) | lines | {"Saved": f"{request.out}, after {time.monotonic() - started:.1f} s"}
        )


def _fit_and_report(job: Job, path: Path) -> tuple[Model, str]:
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
    test, rest = table.filter(aside), table.filter(~aside)
    trial, model = job.fit(rest), job.fit(table)
    # A verdict on another family would say nothing about the saved model.
    differs = False
    if isinstance(job, NetworkJob) and (differs := trial.family_.name != model.family_.name):
        job.settled = model.family_
        trial = job.fit(rest)
    if not job.team.leads:
        return model, ""
    trial.target_names_ = roles.targets
    part = "A fifth of the rows" if job.split is None else "A fifth of a sample of the rows"
    note = (
        f"{part} ({test.height:,}) was set aside, and this page describes a model fitted to the rest. "
        "The saved model was then fitted again, to all the rows."
    ) + " The family of both was chosen on all the rows." * differs
    verdict = write_page(trial, test, job.target(test), path, roles.weights(test), note)
    return (
        model,
        f"{path}: {part.lower()} was set aside for it, and the model then refitted to all\n{verdict}",
    )
