"""Notices that the config file has changed. There is no reload: the daemon exits and restarts."""

from pathlib import Path

from proxy.config.options import Options


def config_file_changed(options: Options) -> bool:
    """Whether the path now leads to other content. It reads one small file, so it can be polled.

    Comparing content, not file events, catches the symlink swap that updates a ConfigMap, and
    ignores a rewrite that changes nothing.
    """
    if not options.config_file:
        return False
    path = Path(options.config_file)
    try:
        # A pipe, such as /dev/stdin, can be read only once.
        if not path.is_file():
            return False
        with path.open("rb") as file:
            content = file.read(len(options.config_content) + 1)
    except OSError:
        return False
    # A file that is missing or empty is being replaced, and a restart now could only fail.
    return content not in (b"", options.config_content)
