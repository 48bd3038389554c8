"""Notices an edit of the configuration file. There is no reload: the process must restart."""

import logging
import time
from pathlib import Path
from typing import NoReturn

from proxy.daemon.supervisor import FatalError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


class ConfigWatch:
    def __init__(self, path: Path, content: bytes) -> None:
        self._path = path
        self._target = path.resolve()
        self._content = content
        self._has_warned = False

    def run(self) -> NoReturn:
        while True:
            time.sleep(_POLL_SECONDS)
            self.check()

    def check(self) -> None:
        if self._has_changed(self._target):
            raise FatalError(f"the configuration file {self._path} was updated")
        # The kubelet updates a ConfigMap by moving a link. Exiting on that would restart every
        # node's proxy at once, on a configuration that no rollout has tried.
        if not self._has_warned and self._has_changed(self._path):
            self._has_warned = True
            message = "The configuration file now links to other content; restart to apply it"
            log.warning(message, extra={"path": self._path})

    def _has_changed(self, path: Path) -> bool:
        try:
            # A pipe can be read only once.
            content = path.read_bytes() if path.is_file() else b""
        except OSError:
            return False
        # A file that is missing or empty is being replaced, and a restart now could only fail.
        return content not in (b"", self._content)
