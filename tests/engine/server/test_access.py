from talkwire.protocol.keys import KeyPair, allow
from talkwire.server.access import AccessList


def test_a_list_that_is_missing_or_empty_revokes_its_keys_only_if_it_stays_so(tmp_path):
    path, guest, now = tmp_path / "allowed.toml", KeyPair.generate().public, 0.0
    allow(path, "guest", guest, ["listen"])
    access, text = AccessList(path, "owner", lambda: now), path.read_text()
    for blank in (path.unlink, lambda: path.write_text("")):
        blank()
        assert access.rights()[guest] == ["listen"]
        now += 3
        assert list(access.rights()) == ["owner"]
        path.write_text(text)
        assert guest in access.rights()
