"""Runs in the sandbox: prints a loopback port, then joins each connection to it with ./gateway.sock.

A task's image may have any Python from 3.5 on.
"""

import contextlib
import os
import socket
import threading


def pump(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        for data in iter(lambda: source.recv(65536), b""):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def join(program: socket.socket) -> None:
    with program, socket.socket(socket.AF_UNIX) as gateway:
        program.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        gateway.connect("gateway.sock")
        threading.Thread(target=pump, args=(program, gateway)).start()
        pump(gateway, program)


listener = socket.socket()
listener.bind(("127.0.0.1", 0))
listener.listen(1024)
print(listener.getsockname()[1], flush=True)
if not os.fork():
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    while True:
        threading.Thread(target=join, args=(listener.accept()[0],)).start()
