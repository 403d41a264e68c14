"""Fixtures for tests that drive the real programs. harness.py has the classes and samples.py the data."""

import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402
import samples  # noqa: E402


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and the programs under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not harness.has_gpu():
        pytest.skip("needs an NVIDIA GPU and a build with CUDA")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Runs the test once for each value of --device."""
    return request.param


@pytest.fixture
def start_tmd():
    """start_tmd(config="INI text", fault_injection=True, env={}) starts a daemon that ends with the test."""
    with contextlib.ExitStack() as daemons:
        yield lambda **options: daemons.enter_context(harness.Daemon(**options))


@pytest.fixture
def connect(tmp_path):
    """connect(daemon) gives a tmctl for that daemon, which runs in tmp_path."""
    with contextlib.ExitStack() as clients:
        yield lambda daemon: clients.enter_context(contextlib.closing(daemon.client(tmp_path)))


@pytest.fixture
def tmd(start_tmd):
    """A daemon of this test's own."""
    return start_tmd()


@pytest.fixture
def tmctl(tmd, connect):
    """tmctl for the `tmd` fixture, run in tmp_path."""
    return connect(tmd)


@pytest.fixture(scope="session")
def shared_tmd():
    """One daemon for all the tests that only run jobs, which saves each a daemon's and a worker's start."""
    with harness.Daemon() as daemon:
        yield daemon


@pytest.fixture
def shared_tmctl(shared_tmd, connect):
    """tmctl for `shared_tmd`, run in tmp_path. Leave no job running."""
    return connect(shared_tmd)


@pytest.fixture(scope="module")
def python_client(shared_tmd):
    """Points the tmclient package, here and in child processes, at this build's library and at `shared_tmd`."""
    library = harness.BUILD_DIR / "lib" / "libtmclient.so.1"
    if b"__asan_init" in library.read_bytes():
        pytest.skip("Python cannot load a library that was built with AddressSanitizer")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMCLIENT_LIBRARY", str(library))
        patch.setenv("TMD_SOCKET", str(shared_tmd.socket))
        patch.setenv("PYTHONPATH", str(harness.ROOT / "client" / "python"))
        patch.setenv("PATH", str(harness.BIN_DIR), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def xor(tmp_path_factory):
    """400 rows of 12 bits with clean labels, as text."""
    return samples.noisy_xor(tmp_path_factory.mktemp("xor"), rows=400, noise=0)


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """600 grey images of 10x12 in three classes, as IDX."""
    return samples.shapes(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def public_data():
    """public_data("mnist") gives that data set's folder, or skips the test."""
    return lambda name: harness.find_data(name) or pytest.skip(f"needs the data set {name} in TM_DATA_DIR")
