"""The working tree as someone who has just cloned it has it."""

import shutil

from tools.lab.host import REPO, run


def fresh_clone(directory):
    """A git repository of the working tree, without what git ignores."""
    for name in run("git", "-C", REPO, "ls-files", "--cached", "--others", "--exclude-standard").stdout.splitlines():
        if (REPO / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, directory / name)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "--all"), ("commit", "--no-gpg-sign", "--message=All")):
        run(*git, *step)
    return directory
