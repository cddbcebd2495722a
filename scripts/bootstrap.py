"""Install whichever of the named parts is missing: runtime, dev, postgres, chromium, infiniband, pgbouncer.

The Makefile calls this before anything else is installed, so it uses the standard library alone.
"""

import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STAMPS = VENV / "stamps"


def runtime() -> None:
    # An environment breaks when it moves, or when the Python under it is replaced.
    if not PYTHON.exists() or ((STAMPS / "origin").exists() and not stamped("origin", origin())):
        venv.create(VENV, clear=True, symlinks=True)
    stamp("origin", origin())
    if not (VENV / "bin" / "pip").exists():
        install_pip()
    install_pins("build")
    install_pins("runtime")
    if not stamped("project", project := digest(ROOT / "pyproject.toml")):
        pip("--no-build-isolation", "--editable", ROOT)
        stamp("project", project)


def dev() -> None:
    runtime()
    install_pins("dev")


def postgres() -> None:
    if has_postgres():
        return
    say("Installing PostgreSQL")
    private = VENV / "postgresql"
    shutil.rmtree(private, ignore_errors=True)
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if shutil.which("apt-get") and os.geteuid() == 0:
        install_debian_postgres()
    elif shutil.which("apt-get"):
        unpack_debian_postgres(private)
    elif shutil.which("dnf") and os.geteuid() == 0:
        run("dnf", "install", "-y", "postgresql-server")
    elif shutil.which("brew"):
        run("brew", "install", "postgresql@17")
    elif conda:
        run(conda, "create", "-y", "-p", private, "--override-channels", "-c", "conda-forge", "postgresql")
    if not has_postgres():
        sys.exit("PostgreSQL could not be installed with apt, dnf, Homebrew or conda. Put its programs on PATH.")


def chromium() -> None:
    if shutil.which("chromium"):
        return
    if shutil.which("apt-get") and os.geteuid() == 0 and "ID=debian" in Path("/etc/os-release").read_text():
        say("Installing Chromium")
        apt_install("chromium")
    else:  # Ubuntu's package is only a pointer to a snap. This does nothing if Playwright has its own already.
        run(PYTHON, "-m", "playwright", "install", "chromium", *(["--with-deps"] if os.geteuid() == 0 else []))


def infiniband() -> None:
    if has_infiniband():
        return
    if not shutil.which("apt-get"):
        sys.exit("Install OpenSM, ibsim and infiniband-diags, and put their programs on PATH.")
    say("Installing OpenSM, ibsim and infiniband-diags")
    # They are only unpacked, even for root: once installed, Debian's OpenSM starts on every adapter at each boot.
    unpack_debian(VENV / "infiniband", "opensm", "ibsim-utils", "infiniband-diags")
    if not has_infiniband():
        sys.exit("OpenSM, ibsim and infiniband-diags could not be installed with apt. Put their programs on PATH.")


def pgbouncer() -> None:
    if shutil.which("pgbouncer") or (VENV / "pgbouncer/usr/sbin/pgbouncer").exists():
        return
    if not shutil.which("apt-get"):
        sys.exit("Install PgBouncer, and put it on PATH.")
    say("Installing PgBouncer")
    unpack_debian(VENV / "pgbouncer", "pgbouncer")  # Once installed, it would start at each boot.


def install_pip() -> None:
    if importlib.util.find_spec("ensurepip"):
        run(PYTHON, "-m", "ensurepip", "--default-pip")
    elif shutil.which("apt-get"):  # Debian's Python comes without it.
        say("Installing pip")
        with tempfile.TemporaryDirectory() as folder:
            run("apt-get", *private_apt(Path(folder)), "download", "python3-pip-whl", cwd=folder)
            run("dpkg-deb", "--extract", *Path(folder).glob("*.deb"), folder)
            wheel = next(Path(folder).rglob("pip-*.whl"))
            run(PYTHON, wheel / "pip", "install", "--no-index", wheel)
    else:
        sys.exit(f"{sys.executable} has no ensurepip module. Install it, or name another Python with PYTHON=.")


def install_pins(name: str) -> None:
    pins = ROOT / "requirements" / f"{name}.txt"
    if not stamped(name, digest(pins)):
        say(f"Installing {pins.relative_to(ROOT)} into .venv")
        pip("--require-hashes", "--requirement", pins)
        stamp(name, digest(pins))


def has_postgres() -> bool:
    probe = """
import subprocess
from fabricmgr.store.programs import find_program
subprocess.run([find_program("postgres"), "--version"], check=True)
"""
    return subprocess.run([PYTHON, "-c", probe], capture_output=True).returncode == 0


def has_infiniband() -> bool:
    probe = """
from fabricmgr_adapters.simulator.fabric.programs import find_preload, find_program
find_preload(), *map(find_program, ("opensm", "ibsim", "smpquery", "ibnetdiscover"))
"""
    return subprocess.run([PYTHON, "-c", probe], capture_output=True).returncode == 0


def install_debian_postgres() -> None:
    # Left alone, the package would also create a cluster for the machine and start it at every boot.
    setting = Path("/etc/postgresql-common/createcluster.d/fabricmgr.conf")
    setting.parent.mkdir(parents=True, exist_ok=True)
    setting.write_text("create_main_cluster = false\n")
    try:
        apt_install("postgresql")
    finally:
        setting.unlink()


def unpack_debian_postgres(target: Path) -> None:
    """Unpack the packages that apt would install, with a launcher for each program that finds their libraries."""
    unpack_debian(target, "postgresql")
    libraries = shlex.quote(":".join(map(str, [*target.glob("usr/lib/*-linux-*"), *target.glob("lib/*-linux-*")])))
    launchers = target / "bin.new"
    launchers.mkdir(parents=True)
    for program in target.glob("usr/lib/postgresql/*/bin/*"):
        launcher = launchers / program.name
        launcher.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH={libraries} exec {shlex.quote(str(program))} "$@"\n')
        launcher.chmod(0o755)
    shutil.rmtree(target / "bin", ignore_errors=True)
    launchers.rename(target / "bin")


def unpack_debian(target: Path, *packages: str) -> None:
    """Unpack the packages, and those of their dependencies that the machine lacks, into `target`."""
    with tempfile.TemporaryDirectory() as folder:
        options = [*private_apt(Path(folder)), "--yes", "--download-only", "--no-install-recommends"]
        run("apt-get", *options, "install", *packages)
        for package in Path(folder).rglob("*.deb"):
            run("dpkg-deb", "--extract", package, target)


def private_apt(folder: Path) -> list[str]:
    """Fetch apt's package lists into `folder`, which takes no root, and return the options that use them."""
    for part in ("lists", "archives"):
        (folder / part / "partial").mkdir(parents=True)
    options = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}", "-o", "Debug::NoLocking=1"]
    run("apt-get", *options, "update", check=False)
    return options


def apt_install(package: str) -> None:
    os.environ["DEBIAN_FRONTEND"] = "noninteractive"
    run("apt-get", "update", check=False)  # One dead third-party source fails this, though the rest will serve.
    run("apt-get", "-o", "DPkg::Lock::Timeout=300", "install", "--yes", "--no-install-recommends", package)


def pip(*arguments: str | Path) -> None:
    run(PYTHON, "-m", "pip", "install", "--no-deps", "--no-compile", "--disable-pip-version-check", *arguments)


def run(*command: str | Path, cwd: str | Path = ROOT, check: bool = True) -> None:
    """Show a command's output only if it fails."""
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        say(f"{done.stdout.decode(errors='replace')}\nFailed: {shlex.join(map(str, command))}")
        if check:
            sys.exit(1)


def origin() -> str:
    return f"{VENV.resolve()}\n{PYTHON.resolve()}"


def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def stamped(name: str, value: str) -> bool:
    return (STAMPS / name).exists() and (STAMPS / name).read_text() == value


def stamp(name: str, value: str) -> None:
    STAMPS.mkdir(exist_ok=True)
    (STAMPS / name).write_text(value)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (runtime, dev, postgres, chromium, infiniband, pgbouncer)}
    if not sys.argv[1:] or set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two makes at once take turns.
        for name in sys.argv[1:]:
            parts[name]()
