import os
import shutil
import zipfile

import pytest

from hlt.errors import UserError
from hlt.suites import bfcl_package

locate = bfcl_package.location.__wrapped__  # without the process's memory of the answer


@pytest.fixture
def wheel():
    path = bfcl_package.location()
    if path.is_dir():
        pytest.skip("HLT_BFCL names a folder, not the wheel")
    return path


@pytest.fixture
def index(wheel, tmp_path, monkeypatch):
    """An empty cache, and an empty folder as all that pip may fetch from."""
    folder = tmp_path / "index"
    folder.mkdir()
    monkeypatch.delenv("HLT_BFCL", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    return folder


def test_the_wheel_is_fetched_once_from_pips_index(wheel, index, tmp_path):
    shutil.copy(wheel, index)
    assert locate() == tmp_path / "cache/hlt" / wheel.name
    (index / wheel.name).unlink()
    assert locate().read_bytes() == wheel.read_bytes()


def test_another_wheel_of_that_version_is_refused_and_not_kept(wheel, index, tmp_path):
    with zipfile.ZipFile(shutil.copy(wheel, index), "a") as altered:
        altered.writestr("bfcl_eval/extra.py", "")
    with pytest.raises(UserError, match="HASHES"):
        locate()
    assert not list((tmp_path / "cache/hlt").iterdir())


def test_a_failed_fetch_says_how_to_do_without(index):
    with pytest.raises(UserError, match=r"pip could not fetch.*HLT_BFCL"):
        locate()


def test_a_users_wheel_or_folder_is_used_in_place(wheel, index, tmp_path, monkeypatch):
    expected = bfcl_package.read("BFCL_v4_parallel.json")
    with zipfile.ZipFile(wheel) as archive:
        archive.extract("bfcl_eval/data/BFCL_v4_parallel.json", tmp_path / "own")
    monkeypatch.setattr(bfcl_package, "location", locate)
    for chosen in (wheel, wheel.parent, tmp_path / "own", tmp_path / "own/bfcl_eval"):
        monkeypatch.setenv("HLT_BFCL", str(chosen))
        assert bfcl_package.read("BFCL_v4_parallel.json") == expected
    with pytest.raises(UserError, match=r"BFCL_v4_multiple\.json"):
        bfcl_package.read("BFCL_v4_multiple.json")
    assert not (tmp_path / "cache").exists()


def test_a_wrong_folder_or_a_damaged_wheel_is_named(wheel, tmp_path, monkeypatch):
    monkeypatch.setenv("HLT_BFCL", str(tmp_path))
    with pytest.raises(UserError, match="holds neither"):
        locate()
    (tmp_path / wheel.name).write_bytes(wheel.read_bytes()[:1000])
    with pytest.raises(UserError, match="SHA-256"):
        locate()
