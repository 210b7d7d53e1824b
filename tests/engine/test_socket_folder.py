import pytest

from talkwire import TalkwireError
from talkwire.runtime.socket_folder import restore_folder


def test_a_folder_that_others_can_enter_does_not_replace_the_deleted_one(tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    (tmp_path / "private").mkdir(0o700)
    (tmp_path / "link").symlink_to(tmp_path / "private")
    for name in ("open", "link"):
        with pytest.raises(TalkwireError, match="not private"):
            restore_folder(tmp_path / name)
