"""Scripts that configure and start the programs of programs.py, and put load on them."""

import shlex

from .programs import ON_THE_NODE

ACCEPT_GZIP = 'wrk.headers["Accept-Encoding"] = "gzip"'
_NGINX_TEMP_PATHS = "".join(f"{each}_temp_path /tmp; " for each in ("proxy", "fastcgi", "uwsgi", "scgi"))


def _file(text):
    """A word for the shell: the path of a new file that holds this text."""
    return f'"$(f=$(mktemp); printf "%s\\n" {shlex.quote(text)} >$f; echo $f)"'


def forever(command, rest_s=2):
    """It also waits for the server to come up."""
    return f"while :; do {command}; sleep {rest_s}; done"


def database(name, with_accounts=False):
    """For `Case.prepare`. pgbench's tables are in the database `postgres`, and `template1` is empty."""
    excluded = "" if with_accounts else "--exclude=base/[45]"
    return f"mkdir -m 700 {name}; tar -C {ON_THE_NODE}/database -c {excluded} . | tar -C {name} -x"


def postgres(name):
    settings = "-c listen_addresses=127.0.0.1 -c shared_buffers=8MB -c unix_socket_directories= -c autovacuum=off"
    return f"exec setpriv --reuid=65534 --regid=65534 --clear-groups postgres -D /data/{name} {settings}"


def psql(query, name="template1"):
    return f"psql -qAt -h 127.0.0.1 -U postgres -c {shlex.quote(query)} {name}"


def pgbench(query, flags, name="template1"):
    return forever(f"pgbench -n -h 127.0.0.1 -U postgres -T 999 -f {_file(query)} {flags} {name}")


def redis(flags=""):
    return f"exec redis-server --save '' --enable-debug-command yes --locale-collate C --loglevel warning {flags}"


def redis_cli(command, every_s=None):
    """Once the server answers: once, or else for ever."""
    repeat = f"-r -1 -i {every_s}" if every_s is not None else ""
    return f"until redis-cli ping; do sleep 1; done; redis-cli {repeat} {command} >/dev/null; "


def nginx(server, workers=1):
    config = f"""user root; daemon off; pid /dev/null; worker_processes {workers}; events {{}}
    http {{ access_log off; client_body_temp_path /cache; {_NGINX_TEMP_PATHS}
    server {{ listen 80 reuseport; {server} }} }}"""
    return f"exec nginx -e stderr -c {_file(config)}"


def haproxy(rules, threads):
    config = f"""global\n nbthread {threads}\n maxconn 200
frontend web\n mode http\n timeout client 30s\n bind 127.0.0.1:80
{rules}\n http-request return status 200 content-type text/plain string ok"""
    return f"exec haproxy -db -f {_file(config)}"


def wrk(path="/", connections=1, rest_ms=0, lua=""):
    lua += f"\nfunction delay() return {rest_ms} end" if rest_ms else ""
    return forever(f"wrk -t1 -c{connections} -d999 --timeout 30 -s {_file(lua)} http://127.0.0.1:80{path}")


PUSHGATEWAY = "prometheus-pushgateway --web.listen-address=127.0.0.1:80 --persistence.file="


def tomcat(java_flags):
    return f"""
        export CATALINA_HOME=/programs/usr/share/tomcat10 CATALINA_BASE=$(mktemp -d) JAVA_OPTS='{java_flags}'
        cp -r $CATALINA_HOME/etc $CATALINA_BASE/conf; mkdir $CATALINA_BASE/logs $CATALINA_BASE/temp
        JRE_HOME=/usr exec $CATALINA_HOME/bin/catalina.sh run
    """
