import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from dataset_builder.file_errors import reading
from dataset_builder.folders import new_file, new_folder

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("new", [new_file, new_folder])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_full_disk_names_the_output_and_leaves_nothing(tmp_path, new, wrapped):
    with pytest.raises(OSError, match=r"out: cannot be written \(No space left"), new(tmp_path / "out"):
        if wrapped:
            raise RuntimeError("a library's own error") from FULL
        raise FULL
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    (file := tmp_path / "a.txt").write_text("old")
    with pytest.raises(FileNotFoundError, match="elsewhere"), new_file(file) as aside:
        aside.write_text("half")
        (tmp_path / "elsewhere").read_text()
    assert file.read_text() == "old"
    with new_file(file) as aside:
        aside.write_text("new")
    assert (file.read_text(), list(tmp_path.iterdir())) == ("new", [file])
    with pytest.raises(OSError, match=r"a\.txt.b: cannot be written"), new_file(file / "b"):
        pass


@pytest.mark.parametrize("exists", [False, True])
def test_what_a_killed_run_left_is_cleared_and_a_living_runs_is_not(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    code = "import sys; from dataset_builder.folders import *\nwith new_folder(sys.argv[1]): print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "out"], **pipes) as run:
        run.stdout.readline()
        (hidden,) = tmp_path.rglob(".octobert*")
        with pytest.raises(KeyError), new_folder(tmp_path / "out"):
            raise KeyError
        assert hidden.exists()
        run.kill()
    with new_folder(tmp_path / "out") as folder:
        (folder / "a").touch()
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "out", tmp_path / "out/a"]


def test_a_failed_read_names_its_file(tmp_path):
    with pytest.raises(OSError, match=r"^here: cannot be read"), reading("here"):
        tmp_path.read_text()
    with pytest.raises(ValueError, match=r"^here: is damaged \(cut short\)"), reading("here", EOFError):
        raise EOFError("cut\nshort")
