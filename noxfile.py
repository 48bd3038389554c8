"""Every way to run anything. `nox -l` lists them; arguments after `--` are passed on."""

import nox

nox.options.sessions = ["lint", "tests", "simulate"]
nox.options.reuse_venv = "yes"


def _install(session: nox.Session, *extras: str) -> None:
    session.install("--quiet", "-c", "constraints.txt", "-e", f".[{','.join(extras)}]")


@nox.session
def simulate(session: nox.Session) -> None:
    """Show an example cluster's paths and verify the built-in scenarios, or verify PATH..."""
    _install(session, "simulator")
    if session.posargs:
        # A path is meant as the user typed it, not from the project's root.
        session.chdir(session.invoked_from)
        session.run("kube-proxy-sim", "verify", "-f", *session.posargs)
    else:
        session.run("python", "-m", "simulator.tour")
        session.run("kube-proxy-sim", "verify")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that need no root."""
    _install(session, "simulator", "test")
    session.run("pytest", *session.posargs)


@nox.session
def lint(session: nox.Session) -> None:
    """Style, types, and the direction of imports."""
    _install(session, "simulator", "test", "e2e", "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def e2e(session: nox.Session) -> None:
    """The namespace lab: a real API server, the real kernel, and upstream. Needs root."""
    _install(session, "simulator", "test")
    session.run("python", "-m", "e2e.newer_nft")
    session.run("python", "-m", "e2e", *session.posargs)


@nox.session
def e2e_vm(session: nox.Session) -> None:
    """The lab's IPVS and SCTP tests, under QEMU if this kernel lacks them. Needs root."""
    _install(session, "simulator", "test")
    session.run("python", "-m", "e2e.vm", *session.posargs)


@nox.session
@nox.parametrize("mode", ["nftables", "iptables"], ids=["nftables", "iptables"])
def conformance(session: nox.Session, mode: str) -> None:
    """Kubernetes' own sig-network specs, in the lab. Needs root on Debian."""
    _install(session, "simulator")
    session.run("python", "-m", "e2e.conformance", f"--mode={mode}", *session.posargs)


@nox.session
def e2e_windows(session: nox.Session) -> None:
    """The Windows daemon under Wine, with a stand-in for HNS. Needs root, Wine and mingw-w64."""
    _install(session, "simulator", "test")
    session.run("python", "-m", "e2e.windows", *session.posargs)


@nox.session
def e2e_kind(session: nox.Session) -> None:
    """The image and deploy/, in a kind cluster. Needs Docker, kind, kubectl and helm."""
    _install(session, "simulator", "test", "e2e")
    session.run("python", "-m", "e2e.kind", *session.posargs)


@nox.session
def e2e_kind_offline(session: nox.Session) -> None:
    """The same with no Docker engine or registry, under QEMU. Needs root on Debian."""
    _install(session, "simulator", "test", "e2e")
    session.run("python", "-m", "e2e.kind.offline", *session.posargs)


@nox.session
def package(session: nox.Session) -> None:
    """Install from a wheel and from a git URL, and run both commands outside the checkout."""
    session.run("python", "-m", "e2e.packaging")


@nox.session
def bench(session: nox.Session) -> None:
    """This proxy and upstream's, side by side, timed by packets arriving. Needs root."""
    _install(session, "simulator", "e2e")
    session.run("python", "-m", "e2e.bench", *session.posargs)
