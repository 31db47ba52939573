"""Single packages from any Debian suite, unpacked without their dependencies."""

import os
import re
import shutil

from .host import CACHE, run, stale

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def unpacked(suite, package):
    """The directory that holds the package's files. A kernel's metapackage stands for the packages of its kernel."""
    directory = CACHE / "debian" / f"{suite}-{package}"
    with stale(directory.name, "unpacked") as needed:
        if needed:
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir(parents=True)
            options = apt_options(suite)
            names = _kernel_packages(options, package) if package.startswith("linux-image") else [package]
            run("apt-get", *options, "download", *names, cwd=directory)
            for archive in directory.glob("*.deb"):
                run("dpkg-deb", "--extract", archive, directory)
                archive.unlink()
    return directory


def apt_options(suite):
    """For an apt that knows this suite alone, and leaves the machine's own lists as they are."""
    state = CACHE / "debian" / f"apt-{suite}"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").stdout
    mirror = os.environ.get("LAB_MIRROR") or mirrors.split()[0]
    (state / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n")
    settings = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": state / "lists",
        "Dir::State::Status": "/dev/null",
        "Dir::Cache": state,
        # A caching mirror may serve an index past its date.
        "Acquire::Check-Valid-Until": "false",
        "Acquire::Check-Date": "false",
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    run("apt-get", *options, "update")
    return options


def _kernel_packages(options, metapackage):
    """Newer kernels come as several packages, each with the kernel's release in its name."""
    tree = run("apt-cache", *options, "depends", "--recurse", "--important", metapackage).stdout
    return sorted(set(re.findall(r"^linux-[a-z]+-\d\S+-amd64$", tree, re.MULTILINE)))
