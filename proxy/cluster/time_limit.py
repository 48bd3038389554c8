"""`python time_limit.py SECONDS COMMAND...` ends a command that hangs, with all that it started."""

import os
import signal
import subprocess
import sys


def _run(seconds: float, command: list[str]) -> int | str:
    try:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True)
    except OSError as error:
        return str(error)
    try:
        sys.stdout.buffer.write(process.communicate(timeout=seconds)[0])
    except subprocess.TimeoutExpired:
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, signal.SIGKILL)
        return f"{command[0]} gave no answer in {seconds:g} s"
    return process.returncode


if __name__ == "__main__":
    sys.exit(_run(float(sys.argv[1]), sys.argv[2:]))
