"""The lab by hand: python -m tools.lab COMMAND

build                   make the guest's disk, and the agent's image afresh
nodes                   list the nodes that $LAB_NODE can name
image                   load the working tree's image on the node, and print its name and tag
up | down               start the lab and leave it up, or stop it
run COMMAND...          a command of this machine, with kubectl, helm and KUBECONFIG at hand
ssh SCRIPT...           a script on the node
cgwatch ARGUMENTS...    the working tree's cgwatch on the node
configure [KUBELET_DRIVER RUNTIME_DRIVER runc|runc-new|crun]     reboot the node with this setup
"""

import subprocess
import sys

from . import guest, image
from .lab import Lab
from .matrix import MACHINES
from .node_setup import NodeSetup


def main(arguments):
    lab = Lab()

    def attached(*command):
        with lab.network():
            return subprocess.call(command, env=lab.environment())

    match arguments:
        case ["build"]:
            guest.build()
            image.build(afresh=True)
        case ["nodes"]:
            print(*MACHINES, sep="\n")
        case ["image"]:
            print("{repository}:{tag}".format(**image.load(lab.node)))
        case ["up"]:
            lab.up()
        case ["down"]:
            lab.down()
        case ["run", *command] if command:
            return attached(*command)
        case ["ssh", *script]:
            return attached(*lab.node.shell, *script)
        case ["cgwatch", *rest]:
            return attached(*lab.node.shell, lab.node.cgwatch_command(*rest))
        case ["configure", *setup]:
            lab.configure(NodeSetup(*setup), reboot=True)
        case _:
            return __doc__
    return 0


sys.exit(main(sys.argv[1:]))
