import json
import logging
import queue
import re
import time
from types import SimpleNamespace

import pytest

from proxy.logs import configure_logging, set_verbosity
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


def messages(text):
    return re.findall(r'\] "(\w+)"', text)


def test_text_is_laid_out_as_klog_does(capsys):
    configure_logging()
    log.warning(
        "Hello", extra={"ipFamily": Family.IPV4, "ips": ["é"], "n": 3, "err": OSError("no")}
    )
    header, _, rest = capsys.readouterr().err.partition("] ")
    assert re.fullmatch(r"W\d{4} \d\d:\d\d:\d\d\.\d{6} [ \d]{7} test_logs\.py:\d+", header)
    assert rest == '"Hello" ipFamily="IPv4" ips=["é"] n=3 err="no"\n'


def test_json_has_a_verbosity_on_all_but_errors(capsys):
    configure_logging(as_json=True, verbosity=2)
    log.log(logging.INFO - 2, "Detail", extra={"v": "mine"})
    log.error("Failed", exc_info=ValueError("why"))
    detail, failure = map(json.loads, capsys.readouterr().err.splitlines())
    assert (detail["msg"], detail["v"], detail["v_"]) == ("Detail", 2, "mine")
    assert detail["ts"] == pytest.approx(time.time() * 1000, rel=1e-6)
    assert failure.keys() == {"ts", "caller", "msg", "err", "stack"}


@pytest.mark.parametrize("as_json", [False, True])
def test_text_from_users_stays_on_one_printable_line(capsys, as_json):
    configure_logging(as_json=as_json)
    log.error(HOSTILE, extra={"service": HOSTILE}, exc_info=ValueError(HOSTILE))
    line = capsys.readouterr().err.removesuffix("\n")
    assert line.isprintable()
    assert json.dumps(HOSTILE) in line


def test_values_that_json_lacks_are_logged_as_text(capsys):
    configure_logging(as_json=True)
    log.info("Odd", extra={"limit": float("inf"), "by": {(1, 2): 3}})
    entry = json.loads(capsys.readouterr().err)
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
    assert messages(capsys.readouterr().err) == [f"v{level}" for level in range(shown)]


def test_verbosity_can_change_while_running(capsys):
    configure_logging()
    set_verbosity(100)
    log.debug("shown")
    assert messages(capsys.readouterr().err) == ["shown"]


def test_buffered_lines_come_out_before_an_error(capsys):
    configure_logging(split_streams=True, buffer_bytes=4096, flush_seconds=3600)
    log.info("early")
    assert capsys.readouterr() == ("", "")
    log.error("late")
    assert list(map(messages, capsys.readouterr())) == [["early"], ["late"]]


def test_buffered_lines_come_out_at_the_flush_frequency(monkeypatch):
    written = queue.SimpleQueue()
    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=written.put, flush=lambda: None))
    configure_logging(split_streams=True, buffer_bytes=4096, flush_seconds=0.01)
    log.info("waiting")
    assert messages(written.get(timeout=30)) == ["waiting"]
