"""Small clients and servers for the cases: python3 actors.py NAME ARGUMENT... It needs only the standard library."""

import contextlib
import ctypes
import errno
import os
import socket
import sys
import time

_QUERY = b"\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x03web\x04shop\x00\x00\x01\x00\x01"


def _family(host):
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def _ticks(every_s):
    due_s = time.monotonic()
    while True:
        yield
        due_s = max(due_s + every_s, time.monotonic() - 1)
        time.sleep(max(0, due_s - time.monotonic()))


def get(host, port, count, every_s, patience_s=2, path="/"):
    """Send `count` requests at once, again and again, whether or not the last were answered. Prints the tally."""
    waiting, tally, told_s = {}, [0, 0], time.monotonic()
    for tick, _ in enumerate(_ticks(min(every_s, 0.1))):
        now_s = time.monotonic()
        for _ in range(count * (tick % max(1, round(every_s / 0.1)) == 0)):
            client = socket.socket(_family(host), socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            client.connect_ex((host, port))
            waiting[client] = [now_s, False]
        for client, state in list(waiting.items()):
            is_answered = False
            with contextlib.suppress(OSError):
                state[1] = state[1] or client.send(f"GET {path} HTTP/1.0\r\n\r\n".encode())
                is_answered = bool(client.recv(1 << 20))
            if is_answered or now_s - state[0] > patience_s:
                tally[not is_answered] += 1
                del waiting[client]
                client.close()
        if now_s - told_s >= 10:
            print(f"{tally[0]} answered, {tally[1]} failed", flush=True)
            tally, told_s = [0, 0], now_s


def serve(port, backlog, work_s=0, rest_s=0):
    """An HTTP server with one worker, which computes and then sleeps for each request."""
    server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=backlog)
    while True:
        with contextlib.suppress(OSError), server.accept()[0] as client:
            until_s = time.process_time() + work_s
            while time.process_time() < until_s:
                pass
            time.sleep(rest_s)
            client.send(b"HTTP/1.0 200 OK\r\n\r\n")
            client.recv(1024)


def query(host, port, count, every_s):
    """Send bursts of DNS queries, and read no answer."""
    for _ in _ticks(every_s):
        with socket.socket(_family(host), socket.SOCK_DGRAM) as client:
            for _ in range(count):
                client.sendto(_QUERY, (host, port))


def receive(port, work_s=0, rest_s=0):
    server = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    server.bind(("", port))
    while server.recv(2048):
        until_s = time.process_time() + work_s
        while time.process_time() < until_s:
            pass
        time.sleep(rest_s)


def leak(at_once, per_s=0):
    """Open files and keep them, also once that fails."""
    for count in (at_once, *[per_s] * 100_000):
        with contextlib.suppress(OSError):
            for _ in range(count):
                os.open("/dev/null", os.O_RDONLY)
        time.sleep(1)


def dial(host, port, count, every_s, most_kept=0):
    """Open connections and close each at once, or keep the latest. Prints when no port is left."""
    kept = []
    for _ in _ticks(every_s):
        try:
            for _ in range(count):
                kept.append(socket.create_connection((host, port), 5))
                if len(kept) > most_kept:
                    kept.pop(0).close()
        except OSError as error:
            if error.errno == errno.EADDRNOTAVAIL:
                print("no port left", flush=True)


def sink(port, hangs_up=0):
    """Accept connections and discard what they send. It closes each after its client has, or else at once."""
    import selectors

    server = socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True, backlog=4096)
    ready = selectors.DefaultSelector()
    ready.register(server, selectors.EVENT_READ)
    while True:
        for key, _ in ready.select():
            if key.fileobj is server:
                client = server.accept()[0]
                client.close() if hangs_up else ready.register(client, selectors.EVENT_READ)
                continue
            with contextlib.suppress(OSError):
                if key.fileobj.recv(1 << 16):
                    continue
            ready.unregister(key.fileobj)
            key.fileobj.close()


def stream(host, port, count, size=1000):
    """Write to each of some connections twenty times a second."""
    time.sleep(2)
    clients = [socket.create_connection((host, port)) for _ in range(count)]
    for client in clients:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for _ in _ticks(0.05):
        for client in clients:
            with contextlib.suppress(OSError):
                client.send(bytes(size), socket.MSG_DONTWAIT)


def scan(host, per_s, patience_s):
    """Try one port after another."""
    waiting = []
    for number, _ in enumerate(_ticks(1 / per_s)):
        waiting.append(socket.socket(_family(host), socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
        waiting[-1].connect_ex((host, 1 + number % 30000))
        if len(waiting) > per_s * patience_s:
            waiting.pop(0).close()


def dead_mount(directory, *command):
    """Mount a FUSE filesystem whose daemon never answers, and run a command. It needs a mount namespace of its own."""
    os.makedirs(directory, exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR)
    os.set_inheritable(device, True)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
    assert ctypes.CDLL(None).mount(b"store", directory.encode(), b"fuse.store", 0, options) == 0
    os.execvp(command[0], command)


def _typed(word):
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    return word


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(_typed, sys.argv[2:]))
