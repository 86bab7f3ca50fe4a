"""The dev script's installers are safe to share, and remember only what succeeded."""

import os
import subprocess
from pathlib import Path

COMMON = Path(__file__).resolve().parents[1] / "lib/common.sh"
# `fill FOLDER N` counts its calls, and fails until the Nth, leaving its mess behind.
PRELUDE = f"""
source '{COMMON}'
sleep() {{ :; }}
fill() {{ echo >>"$CACHE/calls" && mkdir "$1" && (($(wc -l <"$CACHE/calls") >= $2)); }}
"""


def shell(cache: Path, script: str, **variables: str) -> subprocess.CompletedProcess[str]:
    environment = os.environ | {"GPULEASE_CACHE_DIR": str(cache)} | variables
    return subprocess.run(
        ["bash", "-c", PRELUDE + script], env=environment, capture_output=True, text=True
    )


def calls(cache: Path) -> int:
    return (cache / "calls").read_text().count("\n")


def test_concurrent_callers_fill_once_and_all_wait_for_it(tmp_path: Path) -> None:
    caller = "(cached tool fill 1 && [[ -f $CACHE/tool/.recipe ]] && echo ready) &\n"
    assert shell(tmp_path, caller * 8 + "wait").stdout == "ready\n" * 8
    assert calls(tmp_path) == 1


def test_a_failed_download_is_tried_again_in_a_clean_folder(tmp_path: Path) -> None:
    assert shell(tmp_path, "cached tool fill 3").returncode == 0
    assert calls(tmp_path) == 3


def test_a_failure_is_not_remembered(tmp_path: Path) -> None:
    assert shell(tmp_path, "cached tool fill 4").returncode != 0
    assert shell(tmp_path, "cached tool fill 4").returncode == 0
    assert calls(tmp_path) == 4


def test_another_version_replaces_the_cached_one(tmp_path: Path) -> None:
    assert shell(tmp_path, "cached tool fill 1; cached tool fill 2").returncode == 0
    assert calls(tmp_path) == 2


def test_when_installing_is_forbidden_the_command_is_printed(tmp_path: Path) -> None:
    done = shell(tmp_path, 'installing touch "$CACHE/installed"', GPULEASE_NO_INSTALL="1")
    assert done.returncode != 0
    assert f"run: 'touch' '{tmp_path}/installed'" in done.stderr
    assert not (tmp_path / "installed").exists()
