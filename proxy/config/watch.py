"""Notices that the config file has changed. There is no reload: the daemon exits and restarts."""

import logging
from functools import cache
from pathlib import Path

from proxy.config.options import Options

log = logging.getLogger(__name__)


def config_file_changed(options: Options) -> bool:
    """Whether the file that was read now holds something else. Cheap enough to poll.

    The kubelet updates a ConfigMap by moving a link to another file. Exiting on that would restart
    every node's proxy at once, on a configuration that no rollout has tried, so it only warns.
    """
    if not options.config_file:
        return False
    if _differs(options.config_target, options.config_content):
        return True
    if _differs(options.config_file, options.config_content):
        _warn_once(options.config_file)
    return False


def _differs(path: str, content: bytes) -> bool:
    try:
        # A pipe, such as /dev/stdin, can be read only once.
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            # A file that is empty is being rewritten, and a restart now could only fail.
            return file.read(len(content) + 1) not in (b"", content)
    except OSError:
        return False


@cache
def _warn_once(path: str) -> None:
    log.warning("A new config file is linked in; restart to apply it", extra={"path": path})
