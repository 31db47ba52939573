"""The C reader is built on Linux only. Elsewhere the kubectl plugin and `--from` work without it."""

import os
import sys

from setuptools import setup

if sys.platform == "linux" and not os.environ.get("CGWATCH_NO_NATIVE"):
    setup(cffi_modules=["native/build.py:ffi"], options={"bdist_wheel": {"py_limited_api": "cp311"}})
else:
    setup()
