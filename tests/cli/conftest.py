import pytest

from widemargin.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder; returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as ending:
            main(line.split())
        return ending.value.code, *capsys.readouterr()

    return run
