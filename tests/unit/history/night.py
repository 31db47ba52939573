"""One night on a node, from 03:00 UTC. `python -m tests.unit.history.night` saves it as the fixture of this format.

03:10 web-1 is throttled for five minutes; 03:20 cart-1 is OOM-killed; 03:25 both are replaced, and web-2 is resized
at 03:30. At 04:00 the node reboots, which takes five minutes, and then it runs for half an hour.
"""

import lzma
import tempfile
from pathlib import Path

from cgwatch.history.schema import FILE_NAME
from cgwatch.model.text import format_time
from tools.support.kept import MI, KeptNode
from tools.support.pods import container_id

FORMATS = Path(__file__).parents[2] / "fixtures/formats"


def first_boot(node):
    web, cart = node.deploy("web-1", "web"), node.deploy("cart-1", "cart")
    node.deploy("calm")
    node.tick()
    node.live(600)
    node.live(300, throttled=["web-1"], step_s=1)
    node.live(300)
    oom_kill(node, cart)
    node.live(290)
    node.delete(web)
    node.delete(cart)
    node.deploy("web-2", "web")
    node.live(300)
    node.deploy("web-2", "web", cpu=(100, 800))
    node.live(1800)


def oom_kill(node, declared):
    name, uid = declared["metadata"]["name"], declared["metadata"]["uid"]
    for size in range(28, 65, 4):
        node.set(name, memory_current_bytes=size * MI, memory_anon_bytes=size * MI)
        if size == 64:
            node.count(name, oom_kills=1, oom_events=1, oom_local_events=1)
            node.count(name, None, oom_kills=1, oom_events=1)
        node.tick()
    ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": format_time(node.report.wall_s)}
    ended["containerID"] = f"containerd://{container_id(uid, 'app')}"
    node.deploy(name, declared["metadata"]["labels"]["app"], restartCount=1, lastState={"terminated": ended})


def second_boot(node):
    node.deploy("calm")
    node.tick()
    node.live(1800)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        with KeptNode(directory) as kept:
            first_boot(kept)
        (FORMATS / f"{FILE_NAME}.xz").write_bytes(lzma.compress(Path(directory, FILE_NAME).read_bytes()))
