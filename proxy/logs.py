"""Writes the standard library's log records as klog does, in text or JSON.

A record's `extra` becomes its structured fields, and klog's verbosity n is level `INFO - n`.
"""

import io
import json
import logging
import re
import sys
import threading
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from proxy.log_writer import LogWriter

_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_JSON_KEYS = ("ts", "caller", "msg", "v")

log = logging.getLogger(__name__)
_writer = LogWriter(lambda lines: log.error("Lost log lines", extra={"count": lines}))


def configure_logging(
    *,
    as_json: bool = False,
    verbosity: int = 0,
    by_file: Sequence[tuple[str, int]] = (),
    split_streams: bool = False,
    buffer_bytes: int = 0,
    flush_seconds: float = 5,
    threshold: int = logging.NOTSET,
) -> None:
    """Send all logging to stderr; or, with `split_streams`, all but errors to buffered stdout."""
    root = logging.getLogger()
    for old in _our_handlers():
        root.removeHandler(old)
        old.close()
    handler = _Handler(by_file, split_streams, buffer_bytes, flush_seconds)
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    handler.setLevel(threshold)
    root.addHandler(handler)
    logging.captureWarnings(True)
    set_verbosity(verbosity)


def set_verbosity(verbosity: int) -> None:
    for handler in _our_handlers():
        handler.verbosity = verbosity
        highest = max([verbosity, *(level for _, level in handler.by_file)])
        logging.getLogger().setLevel(max(logging.INFO - highest, 1))


def flush_logs(seconds: float) -> None:
    """Wait for what has been logged to be written, but no longer than that."""
    for handler in _our_handlers():
        handler.flush()
    _writer.drain(seconds)


def lost_log_lines() -> int:
    return _writer.lost_lines


def _our_handlers() -> list["_Handler"]:
    return [handler for handler in logging.getLogger().handlers if isinstance(handler, _Handler)]


class _Handler(logging.Handler):
    def __init__(
        self, by_file: Sequence[tuple[str, int]], split: bool, buffer_bytes: int, flush: float
    ) -> None:
        super().__init__()
        self.verbosity = 0
        self.by_file = by_file
        self._split = split
        self._capacity = buffer_bytes
        self._buffer = io.StringIO()
        self._stopped = threading.Event()
        if split and buffer_bytes:
            threading.Thread(
                target=self._flush_every, args=[flush], name="logs", daemon=True
            ).start()

    def emit(self, record: logging.LogRecord) -> None:
        if not self._is_wanted(record):
            return
        try:
            line = self.format(record) + "\n"
        except Exception as error:
            # `handleError` would write to stderr from this thread.
            line = (
                f"Failed to format the log line of {record.filename}:{record.lineno}: {error!r}\n"
            )
        if self._split and record.levelno < logging.ERROR:
            self._buffer.write(line)
            if self._buffer.tell() > self._capacity:
                self.flush()
        else:
            # What came before an error is what explains it.
            self.flush()
            _writer.write(sys.stderr, line)

    def _is_wanted(self, record: logging.LogRecord) -> bool:
        needed = logging.INFO - record.levelno
        levels = (level for pattern, level in self.by_file if fnmatchcase(record.module, pattern))
        return needed <= self.verbosity or needed <= next(levels, 0)

    def flush(self) -> None:
        self.acquire()
        try:
            if self._buffer.tell():
                text, self._buffer = self._buffer.getvalue(), io.StringIO()
                _writer.write(sys.stdout, text)
        finally:
            self.release()

    def close(self) -> None:
        self._stopped.set()
        self.flush()
        super().close()

    def _flush_every(self, seconds: float) -> None:
        while not self._stopped.wait(seconds):
            self.flush()


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        severity = "E" if record.levelno >= logging.ERROR else "IW"[record.levelno > logging.INFO]
        moment = time.strftime("%m%d %H:%M:%S", time.localtime(record.created))
        header = (
            f"{severity}{moment}.{int(record.created % 1 * 1e6):06} {record.process:7} "
            f"{record.filename}:{record.lineno}]"
        )
        pairs = (f"{key}={_encode(value)}" for key, value in _fields(record, self).items())
        return " ".join([header, _encode(record.getMessage()), *pairs])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "ts": record.created * 1000,
            "caller": f"{'/'.join(record.pathname.split('/')[-2:])}:{record.lineno}",
            "msg": record.getMessage(),
        }
        # Collectors tell an error by its having no verbosity.
        if record.levelno < logging.ERROR:
            entry["v"] = max(logging.INFO - record.levelno, 0)
        for key, value in _fields(record, self).items():
            entry[f"{key}_" if key in _JSON_KEYS else key] = value
        return _encode(entry)


def _fields(record: logging.LogRecord, formatter: logging.Formatter) -> dict[str, Any]:
    extra = (key for key in vars(record) if key not in _STANDARD_FIELDS)
    fields = {key: _encodable(getattr(record, key)) for key in extra}
    if record.exc_info:
        fields.setdefault("err", record.exc_info[1])
        fields["stack"] = formatter.formatException(record.exc_info)
    return fields


def _encodable(value: object) -> object:
    try:
        json.dumps(value, default=str, allow_nan=False)
    except (TypeError, ValueError):
        return str(value)
    return value


def _encode(value: object) -> str:
    """One line of JSON, with nothing in it that a terminal or a line splitter would act on."""
    text = json.dumps(value, default=str, ensure_ascii=False, separators=(",", ":"))
    return text if text.isprintable() else re.sub(r"[^ -~]", _escape_unprintable, text)


def _escape_unprintable(match: re.Match[str]) -> str:
    return match[0] if match[0].isprintable() else json.dumps(match[0])[1:-1]
