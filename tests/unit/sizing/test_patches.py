"""A directory of patches that is kept in Git, and written to again."""

import pytest
import yaml

from cgwatch.model.errors import UserError
from cgwatch.output.patches import patches_of, write_patches

from .test_rules import row, share, workload

FILE = "shop.deployment.web.yaml"


def write(directory, **fields):
    write_patches(patches_of([row(workload(**fields))])[0], directory)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_later_run_keeps_the_changes_of_an_earlier_one(tmp_path, encoding):
    write(tmp_path, oom_kills=1)
    (tmp_path / FILE).write_text((tmp_path / FILE).read_text(), encoding, newline="\r\n")
    write(tmp_path, cpu_stalled_s=share(0.3))
    (container,) = yaml.safe_load((tmp_path / FILE).read_text())["spec"]["template"]["spec"]["containers"]
    assert container["resources"] == {
        "requests": {"memory": "256Mi", "cpu": "380m"},
        "limits": {"memory": "576Mi", "cpu": "1"},
    }


@pytest.mark.parametrize("text", ["{", "kind: Service", "kind: Deployment\n---\nkind: Deployment"])
def test_any_other_file_is_left_alone(tmp_path, text):
    (tmp_path / FILE).write_text(text)
    with pytest.raises(UserError, match="nothing was written"):
        write(tmp_path, oom_kills=1)
    assert (tmp_path / FILE).read_text() == text
