"""python -m tests.bench.causes [SCENE...]: records scenes on the lab's node, applies their cures, and scores both."""

import argparse
import tempfile
from pathlib import Path

from tests.cluster.lab.host import wait_for
from tests.cluster.lab.lab import Lab

from . import development
from .score import NODE_CASE, outcomes_of
from .stage import ADVISED, apply_cure, record, staged

SCENES = {scene.name: scene for scene in development.SCENES}
_SETTLING_S = 8


def run_scene(lab, scene, directory):
    with staged(lab, scene) as namespace:
        record(lab, path := directory / f"{scene.name}.cgw", scene.duration_s, scene.warm_up_s)
        outcomes = outcomes_of(scene, path)
        cured = [case for case in scene.cases if case.cure and outcomes[case.name].finding]
        for case in cured:
            apply_cure(lab, namespace, case, outcomes[case.name].finding)
        for case in cured:
            if case.cure == ADVISED or isinstance(case.cure, dict):
                wait_for(lambda case=case: _runs_as_declared(namespace.get("pod", case.name)), case.name, 120)
        if cured:
            record(lab, directory / f"{scene.name}-cured.cgw", scene.cured_s, _SETTLING_S)


def _runs_as_declared(pod):
    status = pod["status"].get("containerStatuses", [{}])[0]
    return status.get("ready") and status.get("resources") == pod["spec"]["containers"][0]["resources"]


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
