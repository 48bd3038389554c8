import pytest
import yaml

from simulator.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    """A command's output, for documents. `then` is the second side of a diff."""

    def saved(name, documents):
        (tmp_path / name).write_text(yaml.safe_dump_all(documents))
        return "-f", str(tmp_path / name)

    def run(command, documents, *flags, then=None, status=0):
        later = ("--then", *saved("new.yaml", then)) if then else ()
        found = main([command, "-q", *saved("app.yaml", documents), *flags, *later])
        printed = capsys.readouterr()
        assert found == status, printed
        return printed.err if status == 2 else printed.out

    return run
