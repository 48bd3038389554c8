"""The process's exits, with its real work replaced."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading, time, types
from proxy.daemon.supervisor import FatalError
from proxy.main import main

def run(options, supervisor, platform):
    {work}
    time.sleep(600)

def throw(error):
    raise error

sys.modules["proxy.daemon.app"] = types.SimpleNamespace(run=run)
main()
"""


def outcome(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    return done.returncode, done.stderr.splitlines()


@pytest.mark.parametrize(
    ("work", "status", "words"),
    [
        ("return", 0, []),
        ("os.kill(os.getpid(), signal.SIGTERM)", 0, []),
        ("time.sleep(0.1); signal.pthread_kill(threading.get_ident(), signal.SIGTERM)", 0, []),
        ("supervisor.fail('the Node was deleted')", 1, ['err="the Node was deleted"']),
        ("throw(FatalError('no way on'))", 1, ['"Exiting" err="no way on"']),
        ("supervisor.spawn('watch', lambda: 1 / 0)", 1, ['"watch"', "ZeroDivisionError"]),
        ("threading.Thread(target=lambda: 1 / 0).start()", 1, ["a thread died"]),
    ],
)
def test_how_the_process_ends(work, status, words):
    found, lines = outcome("-c", PROGRAM.format(work=work), "--proxy-mode=nftables")
    assert (found, len(lines)) == (status, 1 if words else 0)
    assert all(word in lines[0] for word in words)


def test_every_fault_of_the_configuration_is_reported():
    flags = ["--oom-score-adj=5000", "--iptables-masquerade-bit=40"]
    status, lines = outcome("-c", PROGRAM.format(work="return"), *flags)
    assert (status, len(lines)) == (1, 2)


@pytest.mark.parametrize(
    ("ending", "status"),
    [("os.kill(os.getpid(), signal.SIGTERM)", 0), ("throw(FatalError('no way on'))", 1)],
)
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_log_that_nobody_reads_stops_neither_the_work_nor_the_exit(ending, status, is_closed):
    work = f"import logging; [logging.error('x' * 999) for _ in range(200)]; {ending}"
    command = [sys.executable, "-c", PROGRAM.format(work=work)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        if is_closed:
            process.stderr.close()
        try:
            assert process.wait(60) == status
        finally:
            process.kill()
