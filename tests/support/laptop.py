"""The plugin as a laptop has it: on the PATH for kubectl to find, and without the C extension."""

import sys

_PROGRAMS = {"cgwatch": "cli.main", "kubectl-cgwatch": "plugin.main", "kubectl_complete-cgwatch": "plugin.completion"}


def install_programs(directory):
    for name, module in _PROGRAMS.items():
        write_program(
            directory / name,
            f"import sys\nsys.modules['cgwatch._native'] = None\nfrom cgwatch.{module} import main\nsys.exit(main())\n",
        )
    return directory


def write_program(path, source):
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)
