"""Run a command with the network denied, and list every attempt to use it.

    python no_network.py REPORT PORT COMMAND...

COMMAND and all that it starts may connect only to PORT on 127.0.0.1, and to Unix sockets other than a name
resolver's. Each refused attempt is a line in REPORT. The check is a seccomp filter, which the kernel applies
to native code as well and which any user may install. It needs Linux 5.5 or later, on x86-64 or ARM64.
"""

import ctypes
import fcntl
import os
import platform
import socket
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from errno import ENETUNREACH, ENOSYS
from pathlib import Path

SECCOMP, SOCKET, CONNECT = {"x86_64": (317, 41, 42), "aarch64": (277, 198, 203)}[platform.machine()]
IO_URING_SETUP = 425
SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVS = 36, 38
SET_MODE_FILTER, NEW_LISTENER = 1, 8
ALLOW, ASK_LISTENER, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
RECEIVE, SEND, CONTINUE = 0xC0502100, 0xC0182101, 1
libc = ctypes.CDLL(None, use_errno=True)


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option):
    check(libc.prctl(option, *map(ctypes.c_ulong, (1, 0, 0, 0))))


def filter_this_thread():
    """Have socket() and connect() wait for our verdict, and return the descriptor on which they ask."""
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    program = [(load_number, 0, 0, 0)]
    # io_uring could connect without either call. Its users all fall back when it is missing.
    for call, action in ((SOCKET, ASK_LISTENER), (CONNECT, ASK_LISTENER), (IO_URING_SETUP, FAIL | ENOSYS)):
        program += [(jump_if_equal, 0, 1, call), (give, 0, 0, action)]
    program.append((give, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    prctl(SET_NO_NEW_PRIVS)
    return check(libc.syscall(*map(ctypes.c_long, (SECCOMP, SET_MODE_FILTER, NEW_LISTENER)), header))


def objection(pid, call, arguments, port):
    """What a call tries that is not allowed; None if it may go ahead."""
    if call == SOCKET:
        # A datagram, such as a DNS query, can be sent without connect().
        family, kind = arguments[0], arguments[1] & 0xF
        is_datagram = family in (socket.AF_INET, socket.AF_INET6) and kind != socket.SOCK_STREAM
        return "a datagram socket" if is_datagram else None
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        address = os.pread(memory.fileno(), arguments[2] & 0xFFF, arguments[1])
    family = int.from_bytes(address[:2], sys.byteorder)
    if family == socket.AF_UNIX:
        return "the name resolver" if b"systemd/resolve" in address else None
    host = socket.inet_ntop(family, address[4:8] if family == socket.AF_INET else address[8:24])
    target = f"{host}:{int.from_bytes(address[2:4])}"
    return None if target == f"127.0.0.1:{port}" else target


def judge(listener, report, port):
    while True:
        question = bytearray(80)
        with suppress(FileNotFoundError, ProcessLookupError):  # the caller was interrupted, or has ended
            fcntl.ioctl(listener, RECEIVE, question)
            number, pid, _, call, _, _, *arguments = struct.unpack("QIIiIQ6Q", question)
            if attempt := objection(pid, call, arguments, port):
                caller = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
                print(f"{attempt} by {caller}", file=report, flush=True)
            answer = (-ENETUNREACH, 0) if attempt else (0, CONTINUE)
            fcntl.ioctl(listener, SEND, struct.pack("QqiI", number, 0, *answer))


def main(report_path, port, *command):
    prctl(SET_CHILD_SUBREAPER)  # so that a detached sidecar stays our descendant, whose memory we may read
    with open(report_path, "w") as report, ThreadPoolExecutor(1) as filtered:
        listener = filtered.submit(filter_this_thread).result()
        threading.Thread(target=judge, args=(listener, report, port), daemon=True).start()
        child = filtered.submit(os.posix_spawnp, command[0], command, os.environ).result()
        statuses = {}
        with suppress(ChildProcessError):
            while True:
                pid, statuses[pid] = os.wait()
    sys.exit(os.waitstatus_to_exitcode(statuses[child]))


if __name__ == "__main__":
    main(*sys.argv[1:])
