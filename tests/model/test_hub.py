import huggingface_hub
import pytest

import hlt
from hlt.model.huggingface import find_folder


def test_a_failing_hub_does_not_hide_an_earlier_download(tmp_path, monkeypatch):
    def download(name, local_files_only=False, **_):
        if not local_files_only or name != "owner/cached":
            raise ConnectionError
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert find_folder("owner/cached") == tmp_path
    with pytest.raises(hlt.UserError, match=r"owner/other.*ConnectionError"):
        find_folder("owner/other")
