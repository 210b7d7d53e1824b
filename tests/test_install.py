"""The installed package, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from talkwire.graph.config import shipped_names

PIP = [sys.executable, "-m", "pip", "--quiet"]


def install_from_wheel(clone, site):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", "dist", "."], cwd=clone, check=True)
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, *clone.glob("dist/*.whl")], check=True)


def install_from_git(clone, site):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "All"]):
        subprocess.run(["git", *step], cwd=clone, check=True)
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, f"git+{clone.as_uri()}"], check=True)


@pytest.mark.parametrize("symlinks", [True, False])
def test_a_wheel_built_through_the_sdist_has_the_configs(clone, symlinks):
    for link in [] if symlinks else [path for path in clone.rglob("*") if path.is_symlink()]:
        target = str(link.readlink())
        link.unlink()
        link.write_text(target)  # as git does where there are no links
    subprocess.run([sys.executable, "-m", "build"], cwd=clone, check=True, capture_output=True)
    with zipfile.ZipFile(*clone.glob("dist/*.whl")) as wheel:
        assert {f"talkwire/configs/{name}.toml" for name in ("server", *shipped_names())} <= {
            *wheel.namelist()
        }


def test_a_wheel_and_a_git_url_install_the_same_program_which_works_on_the_corpus(clone, corpus, tmp_path):
    sites = tmp_path / "wheel", tmp_path / "git"
    install_from_git(clone, sites[1])
    install_from_wheel(clone, sites[0])
    shutil.rmtree(clone)
    wheel, git = (
        {
            p.relative_to(site): p.read_bytes()
            for p in site.glob("talkwire*/**/*.*")
            if p.is_file() and p.suffix != ".pyc" and "dist-info" not in str(p)
        }
        for site in sites
    )
    assert wheel == git
    assert "talkwire/configs/server.toml" in map(str, wheel)

    def talkwire(*arguments):
        command = [sites[0] / "bin" / "talkwire", *arguments, "--speakers", "crowd.db", "--json"]
        env = os.environ | {"PYTHONPATH": str(sites[0])}
        return list(map(json.loads, subprocess.check_output(command, cwd=tmp_path, env=env).splitlines()))

    # Speakers 1037 and 1039 sound like one person, so enrolment would refuse the second.
    assert len(talkwire("enroll", "--from", corpus / "crowd" / "enrol", "--force")) == 112
    files = [min(folder.iterdir()) for folder in sorted((corpus / "crowd" / "test").iterdir())]
    verdicts = talkwire("identify", *files)
    assert sum(found["best"] == file.parent.name for found, file in zip(verdicts, files, strict=True)) > 90
    assert files[0].parent.name in [event.get("best") for event in talkwire("replay", files[0])]
    assert any(sites[0].glob("talkwire_nodes/**/*.nbi")), "it was the installed copy that ran"
