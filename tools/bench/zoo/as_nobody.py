"""cgwatch as uid 65534 with no capabilities. It loads its code first, since that may lie where only root can read."""

import importlib
import os
import pkgutil
import sys

import cgwatch.kernel
import cgwatch.sources
from cgwatch.cli.main import CGWATCH, main

NOBODY = 65534

if __name__ == "__main__":
    CGWATCH.load(sys.argv[1])
    for package in (cgwatch.kernel, cgwatch.sources):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    sys.exit(main())
