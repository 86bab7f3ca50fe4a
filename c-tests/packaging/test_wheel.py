"""The wheel, and plugin wheels that depend on it."""

import json
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
from outside import CHECKOUT, HERE, attempt, copy_of, only, run

TAG = 'shared "kernel" é'
# Keeps pip to the wheel under test, whatever an index has under its name.
OFFLINE = ("--no-index", "--find-links", os.environ["GPULEASE_BUILD_BACKEND"])


class Environment:
    """A fresh Python environment."""

    def __init__(self, folder: Path, *requirements: str | Path) -> None:
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        self.python = folder / "bin/python"
        run(
            sys.executable, "-m", "pip", "--python", self.python, "install", *OFFLINE, *requirements
        )

    def run(self, *lines: str) -> str:
        return run(self.python, "-c", "\n".join(lines))


def build_plugin(name: str, wheel: Path, folder: Path, *repair_options: str) -> Path:
    """Build a plugin wheel in isolation and repair it, as its author would."""
    source = copy_of("plugin", folder)
    for file in [path for path in source.rglob("*") if path.is_file()]:
        file.write_bytes(file.read_bytes().replace(b"myplugin", name.encode()))
    (source / "python/myplugin").rename(source / "python" / name)
    pip_wheel = (sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder)
    run(*pip_wheel, *OFFLINE, "--find-links", wheel.parent, source)

    zipfile.ZipFile(wheel).extractall(folder / "unpacked")
    repair = ("auditwheel", "repair", *repair_options)
    run(
        *repair, only(folder, "*.whl"), cwd=folder, LD_LIBRARY_PATH=folder / "unpacked/gpulease/lib"
    )
    return only(folder / "wheelhouse", "*.whl")


@pytest.fixture(scope="module")
def installed(wheel: Path, tmp_path_factory: pytest.TempPathFactory) -> Environment:
    """The wheel, two plugins that leave the library out of their repair, and one that does not."""
    exclude = ("--exclude", "libgpulease.so.1")
    plugins = [
        build_plugin(name, wheel, tmp_path_factory.mktemp(name), *options)
        for name, options in {"blur": exclude, "solver": exclude, "bundler": ()}.items()
    ]
    return Environment(tmp_path_factory.mktemp("installed"), wheel, *plugins)


def test_the_wheel_holds_one_library_and_is_for_any_python(wheel: Path) -> None:
    libraries = [name for name in zipfile.ZipFile(wheel).namelist() if "libgpulease" in name]
    assert libraries == ["gpulease/lib/libgpulease.so.1"]
    assert "-py3-none-manylinux" in wheel.name


def test_the_wheel_the_crate_and_the_library_have_one_version(
    wheel: Path, installed: Environment
) -> None:
    version = wheel.name.split("-")[1]
    assert f'\nversion = "{version}"\n' in (CHECKOUT / "Cargo.toml").read_text()
    major, minor, patch = map(int, version.split("."))
    loaded = installed.run("import gpulease", "print(gpulease.load_library().gpulease_version())")
    assert int(loaded) == major * 1_000_000 + minor * 1000 + patch


def test_the_wheel_needs_no_symbol_newer_than_glibc_2_28(
    old_glibc: Path, wheel: Path, installed: Environment
) -> None:
    library = installed.run("import gpulease", "print(gpulease.library_path())")
    minors = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "-W", "--version-info", library))
    assert max(map(int, minors)) <= 28
    assert min(map(int, re.findall(r"manylinux_2_(\d+)", wheel.name))) <= 28
    run("bash", HERE / "library_shape.sh", library, CHECKOUT / "include/gpulease/gpulease.h")


def test_include_dir_has_every_header(installed: Environment) -> None:
    include_dir = installed.run("import gpulease", "print(gpulease.include_dir())")
    run("diff", "--recursive", CHECKOUT / "include", include_dir)


def test_two_plugin_wheels_share_one_set_of_locks(installed: Environment) -> None:
    answers = installed.run(
        "import blur, solver",
        "print(blur.call('take'), solver.call('take'))",
        "print(blur.call('give_back'), solver.call('take'))",
    )
    assert answers == "OK TIMEOUT\nOK OK"


def test_a_plugin_that_bundles_a_copy_is_refused_loudly(installed: Environment) -> None:
    program = "import blur, bundler; print(blur.call('take'), bundler.call('take'))"
    done = attempt(installed.python, "-c", program)
    assert done.stdout == "OK CONFLICT\n", done.stderr
    assert "gpulease/lib/libgpulease.so.1" in done.stderr
    assert re.search(r"bundler\.libs/libgpulease-\w+\.so", done.stderr)
    assert "--exclude" in done.stderr


def test_load_library_takes_the_copy_that_is_already_loaded(
    installed: Environment, library: Path
) -> None:
    mapped = installed.run(
        "import ctypes",
        f"ctypes.CDLL({str(library)!r})",
        "import blur",
        "assert blur.call('take') == 'OK'",
        "print(open('/proc/self/maps').read())",
    )
    copies = set(re.findall(r" (/.*/libgpulease[^/\n]*)$", mapped, re.MULTILINE))
    assert len(copies) == 1
    assert library.samefile(copies.pop())


def test_report_describes_what_a_plugin_holds(installed: Environment) -> None:
    printed = installed.run(
        "import blur, gpulease, json",
        "before = gpulease.report()",
        "blur.call('take')",
        "print(json.dumps([before, gpulease.report(), gpulease.report_table()]))",
    )
    before, after, table = json.loads(printed)
    assert before["resources"] == []
    (lock,) = after["resources"]
    assert (lock["tag"], lock["acquires"], lock["leases_out"]) == (TAG, 1, 1)
    assert "kernel" in table
    assert "acquires" in table


def test_pip_installs_from_a_git_url(repository: Path, tmp_path: Path) -> None:
    environment = Environment(tmp_path, f"git+{repository.as_uri()}@release")
    assert environment.run("import gpulease", "print(gpulease.report()['resources'])") == "[]"
