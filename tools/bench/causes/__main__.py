"""python -m tools.bench.causes [SCENE...]: records scenes on the lab's node, applies their cures, and scores both."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from tools.lab.lab import Lab

from . import development, first_run, programs, second_run
from .bare import staged_bare
from .score import NODE_CASE, outcomes_of
from .stage import HOME, open_gate, record, staged

SCENES = {scene.name: scene for scene in (*development.SCENES, *first_run.SCENES, *second_run.SCENES)}
_SETTLING_S = 8
_COUNTERS = ("oom_kills", "pids_refusals")


def run_scene(lab, scene, directory):
    path = directory / f"{scene.name}.cgw"
    if scene.with_programs:
        programs.install(lab.node)
    if scene.with_kubelet:
        with staged(lab, scene):
            record(lab, path, scene.duration_s, scene.warm_up_s, partial(open_gate, lab.node))
        return
    with staged_bare(lab, scene) as stage:
        record(lab, path, scene.duration_s, scene.warm_up_s, stage.start, stage.arguments)
        path.with_suffix(".log").write_text(lab.node.sh(f"tail -n 12 {HOME}/*.log"))
        outcomes = outcomes_of(scene, path)
        findings = {case.name: found for case in scene.cases if case.cure and (found := outcomes[case.name].finding)}
        if findings:
            cured_path, cure = directory / f"{scene.name}-cured.cgw", partial(stage.cure, findings)
            record(lab, cured_path, scene.cured_s, _SETTLING_S, cure, stage.arguments)


def print_score(scene, directory):
    """Returns the outcomes of its cases."""
    outcomes, cured_path = outcomes_of(scene, directory / f"{scene.name}.cgw"), directory / f"{scene.name}-cured.cgw"
    cured = outcomes_of(scene, cured_path) if cured_path.exists() else {}
    cures = {case.name: case.cure for case in scene.cases}
    for name, outcome in outcomes.items():
        verdict = "right" if outcome.is_right else "FALSE" if outcome.false_labels else "MISSED"
        line = f"{scene.name}/{name}: {verdict}, wanted {sorted(outcome.expected)}, got {sorted(outcome.labels)}"
        if cures.get(name) and name in cured and outcome.finding:
            after = cured[name]
            line += f"; cured: pressure {outcome.pressure_share:.1%} -> {after.pressure_share:.1%}"
            line += "".join(
                f", {each} {outcome.rise(each)} -> {after.rise(each)}" for each in _COUNTERS if outcome.rise(each)
            )
            line += f", findings {sorted(after.labels)}"
        print(line, flush=True)
    return [outcome for name, outcome in outcomes.items() if name != NODE_CASE]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", metavar="SCENE", default=list(SCENES), help=", ".join(SCENES))
    parser.add_argument("--out", type=Path, help="keep the recordings here")
    parser.add_argument("--replay", type=Path, help="score the recordings in this directory, without a lab")
    args = parser.parse_args()
    directory, outcomes = args.replay or args.out or Path(tempfile.mkdtemp()), []
    directory.mkdir(exist_ok=True)
    scenes = [SCENES[name] for name in args.scenes]
    if not args.replay:
        with Lab().running() as lab:
            for scene in scenes:
                run_scene(lab, scene, directory)
    for scene in scenes:
        outcomes += print_score(scene, directory)
    right, false = sum(each.is_right for each in outcomes), sum(bool(each.false_labels) for each in outcomes)
    print(f"{right} of {len(outcomes)} right; {false} with a false warning")


if __name__ == "__main__":
    main()
