"""The plugin as a laptop has it: on the PATH for kubectl to find, and without the C extension."""

import sys

_PROGRAMS = {
    "cgwatch": ("main", "main"),
    "kubectl-cgwatch": ("main", "plugin_main"),
    "kubectl_complete-cgwatch": ("completion", "complete_plugin"),
}


def install_programs(directory):
    for name, (module, function) in _PROGRAMS.items():
        write_program(
            directory / name,
            "import sys\nsys.modules['cgwatch._native'] = None\n"
            f"from cgwatch.cli.{module} import {function}\nsys.exit({function}())\n",
        )
    return directory


def write_program(path, source):
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
