"""Debian's builds of real servers, unpacked for the lab's node. Pods see them at /programs."""

import shutil
import tempfile
from pathlib import Path

from tools.lab import debian, disk
from tools.lab.host import CACHE, digest, locked, run, stale

ON_THE_NODE = "/opt/programs"
PACKAGES = (
    "postgresql-17",
    "redis-server",
    "nginx",
    "haproxy",
    "tomcat10",
    "prometheus-pushgateway",
    "wrk",
    "dnsmasq-base",
)
_UNUSED = ("libllvm", "libz3", "locales", "perl", "libperl")  # PostgreSQL's JIT compiler and Debian's wrappers
_LEFT_OUT = (
    "bitcode",
    "doc",
    "locale",
    "man",
    "extension",
    "tsearch_data",
    "maven-repo",
    "perl*",
    "base/4",
    "*eclipse*",
)
_POSTGRES = "/usr/lib/postgresql/17/bin"
ENVIRONMENT = {
    "PATH": f"/bin:/usr/bin:/programs{_POSTGRES}:/programs/usr/bin:/programs/usr/sbin",
    "LD_LIBRARY_PATH": "/programs/usr/lib/x86_64-linux-gnu",
}
# Emulated, this would take minutes. It makes pgbench's tables at scale 5: 500,000 accounts in about 75Mi.
_MAKE_DATABASE = f"""
export LD_LIBRARY_PATH=$PWD/usr/lib/x86_64-linux-gnu PATH=$PWD{_POSTGRES}:$PATH
export PGDATA=$PWD/database PGHOST=$PWD/database
initdb -N -U postgres --locale=C --wal-segsize=1 >/dev/null
printf '%s\\n' "listen_addresses=''" jit=off min_wal_size=4MB max_wal_size=16MB >>$PGDATA/postgresql.conf
pg_ctl -sw -o "-F -k $PGDATA" -l /dev/null start; trap 'pg_ctl -sw stop' EXIT
pgbench -iq -s 5 -U postgres postgres
"""


def _archive():
    archive = CACHE / "programs.tar"
    with stale("programs", digest(*PACKAGES, *_LEFT_OUT, _MAKE_DATABASE)) as needed:
        if needed:
            with locked("staged"), tempfile.TemporaryDirectory(dir=disk.ROOT / "tmp") as scratch:
                _unpack(Path(scratch))
                shutil.chown(scratch, "nobody")
                script = f"cd /{Path(scratch).relative_to(disk.ROOT)}{_MAKE_DATABASE}"
                run("chroot", "--userspec=65534:65534", disk.ROOT, "sh", "-ec", script)
                run("tar", "-cf", archive, *(f"--exclude={each}" for each in _LEFT_OUT), "-C", scratch, ".")
    return archive


def _unpack(directory):
    """The packages, and those of their dependencies that the node lacks."""
    options = [*debian.apt_options(disk.SUITE), f"-oDir::State::Status={disk.ROOT}/var/lib/dpkg/status"]
    plan = run("apt-get", *options, "install", "--simulate", "--no-install-recommends", *PACKAGES).stdout
    names = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
    run("apt-get", *options, "download", *(name for name in names if not name.startswith(_UNUSED)), cwd=directory)
    for package in directory.glob("*.deb"):
        run("dpkg-deb", "--extract", package, directory)
        package.unlink()


def install(node):
    if node.run(f"test -e {ON_THE_NODE}/complete", check=False).returncode:
        with _archive().open("rb") as archive:
            node.sh(
                f"mkdir -p {ON_THE_NODE}; cd {ON_THE_NODE}; tar -xmf - && chmod 755 . && touch complete", stdin=archive
            )
