import json
import logging
import queue
import re
import threading
import time
from types import SimpleNamespace

import pytest

from proxy import log_writer, logs
from proxy.logs import configure_logging, flush_logs, lost_log_lines, set_verbosity
from proxy.net import Family

log = logging.getLogger(__name__)
HOSTILE = 'a"\nE0101 forged\x1b[2J\x9b\N{LINE SEPARATOR}\N{RIGHT-TO-LEFT OVERRIDE}\udcff'


@pytest.fixture(autouse=True)
def _restore_logging():
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    yield
    for handler in set(root.handlers) - set(handlers):
        root.removeHandler(handler)
        handler.close()
    root.setLevel(level)
    logging.captureWarnings(False)


def written(capsys):
    logs._writer.drain(30)
    return capsys.readouterr()


def messages(text):
    return re.findall(r'\] "(\w+)"', text)


def test_text_is_laid_out_as_klog_does(capsys):
    configure_logging()
    log.warning(
        "Hello", extra={"ipFamily": Family.IPV4, "ips": ["é"], "n": 3, "err": OSError("no")}
    )
    header, _, rest = written(capsys).err.partition("] ")
    assert re.fullmatch(r"W\d{4} \d\d:\d\d:\d\d\.\d{6} [ \d]{7} test_logs\.py:\d+", header)
    assert rest == '"Hello" ipFamily="IPv4" ips=["é"] n=3 err="no"\n'


def test_json_has_a_verbosity_on_all_but_errors(capsys):
    configure_logging(as_json=True, verbosity=2)
    log.log(logging.INFO - 2, "Detail", extra={"v": "mine"})
    log.error("Failed", exc_info=ValueError("why"))
    detail, failure = map(json.loads, written(capsys).err.splitlines())
    assert (detail["msg"], detail["v"], detail["v_"]) == ("Detail", 2, "mine")
    assert detail["ts"] == pytest.approx(time.time() * 1000, rel=1e-6)
    assert failure.keys() == {"ts", "caller", "msg", "err", "stack"}


@pytest.mark.parametrize("as_json", [False, True])
def test_text_from_users_stays_on_one_printable_line(capsys, as_json):
    configure_logging(as_json=as_json)
    log.error(HOSTILE, extra={"service": HOSTILE}, exc_info=ValueError(HOSTILE))
    line = written(capsys).err.removesuffix("\n")
    assert line.isprintable()
    assert json.dumps(HOSTILE) in line


def test_values_that_json_lacks_are_logged_as_text(capsys):
    configure_logging(as_json=True)
    log.info("Odd", extra={"limit": float("inf"), "by": {(1, 2): 3}})
    entry = json.loads(written(capsys).err)
    assert (entry["limit"], entry["by"]) == ("inf", "{(1, 2): 3}")


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({}, 1),
        ({"verbosity": 2}, 3),
        ({"by_file": [("test_l*", 3)]}, 4),
        ({"by_file": [("x", 3)]}, 1),
    ],
)
def test_verbosity_is_set_for_all_files_or_for_some(capsys, settings, shown):
    configure_logging(**settings)
    for level in range(5):
        log.log(logging.INFO - level, f"v{level}")
    assert messages(written(capsys).err) == [f"v{level}" for level in range(shown)]


def test_verbosity_can_change_while_running(capsys):
    configure_logging()
    set_verbosity(100)
    log.debug("shown")
    assert messages(written(capsys).err) == ["shown"]


def test_buffered_lines_come_out_before_an_error(capsys):
    configure_logging(split_streams=True, buffer_bytes=4096, flush_seconds=3600)
    log.info("early")
    assert written(capsys) == ("", "")
    log.error("late")
    assert list(map(messages, written(capsys))) == [["early"], ["late"]]


def test_buffered_lines_come_out_at_the_flush_frequency(monkeypatch):
    lines = queue.SimpleQueue()
    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=lines.put, flush=lambda: None))
    configure_logging(split_streams=True, buffer_bytes=4096, flush_seconds=0.01)
    log.info("waiting")
    assert messages(lines.get(timeout=30)) == ["waiting"]


def test_a_stalled_reader_costs_lines_which_are_counted_and_owned_up_to(monkeypatch):
    is_reading, lines = threading.Event(), []
    stream = SimpleNamespace(write=lines.append, flush=is_reading.wait)
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(log_writer, "MAX_BACKLOG_CHARACTERS", 1000)
    configure_logging()
    before = lost_log_lines()
    for _ in range(100):
        log.info("chatter")
    lost = lost_log_lines() - before
    is_reading.set()
    flush_logs(30)
    assert 0 < lost == 100 - len(messages("".join(lines)))
    assert lines[-1].endswith(f'"Lost log lines" count={lost}\n')
