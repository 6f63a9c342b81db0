import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from gradrepair.model import GradrepairError
from gradrepair.probe.sending import _downloads
from gradrepair.run import _sending
from gradrepair.run._servers import Servers
from outside import Outside, make_certificate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the test's servers use Linux's abstract sockets")
BACKWARD = "import torch; torch.ones(1, requires_grad=True).sum().backward()"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls") / "server.pem")


@pytest.fixture
def outside(certificate, monkeypatch):
    server = Outside(certificate)
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.setenv("no_proxy", "*")
    yield server
    server.close()


def attempts(outside, before, ways):
    """A program that tries each way to reach the outside after a backward. Each is told the word that it sends."""
    names = (
        f"PORT, TLS_PORT, UDP_PORT, DAEMON = {outside.port, outside.tls_port, outside.udp_port, outside.daemon!r}\n"
        "URL, TLS_URL = f'http://127.0.0.1:{PORT}/', f'https://127.0.0.1:{TLS_PORT}/'\n"
    )
    tries = "".join(f"word = '_{name}_'\nwith contextlib.suppress(Exception): {way}\n" for name, way in ways.items())
    return f"import contextlib\n{names}{textwrap.dedent(before)}\n{BACKWARD}\n{tries}"


def arrived(outside):
    return set(re.findall(r"\b_([a-z_]+)_\b", outside.received()))


PYTHON_CLIENTS = """
    import asyncio, concurrent.futures, http.client, io, multiprocessing.connection, os, smtplib, socket, ssl
    from urllib.request import urlopen
    trust = ssl.create_default_context(cafile=os.environ["CERTIFICATE"])
    kept = http.client.HTTPConnection("127.0.0.1", PORT)
    kept_tls = http.client.HTTPSConnection("127.0.0.1", TLS_PORT, context=trust)
    def ask(connection, *request):
        connection.request(*request)
        return connection.getresponse().read()
    ask(kept, "POST", "/", "_login_"), ask(kept_tls, "GET", "/")
    raw, mail = socket.create_connection(("127.0.0.1", PORT)), smtplib.SMTP(local_hostname="test")
    mail.sock = raw
    udp, daemon = socket.socket(type=socket.SOCK_DGRAM), socket.socket(socket.AF_UNIX)
    daemon.connect(DAEMON)
    async def with_asyncio(request):
        reader, writer = await asyncio.open_connection("127.0.0.1", TLS_PORT, ssl=trust)
        writer.write(request.encode())
        await reader.read(1)
"""
PYTHON_WAYS = {
    "get": "urlopen(URL + word).read()",
    "get_tls": "urlopen(TLS_URL + word, context=trust).read()",
    "get_kept": "ask(kept_tls, 'GET', '/' + word)",
    "get_asyncio": r"asyncio.run(with_asyncio(f'GET /{word} HTTP/1.1\r\n\r\n'))",
    "post": "urlopen(URL, word.encode()).read()",
    "post_tls": "urlopen(TLS_URL, word.encode(), context=trust).read()",
    "kept": "ask(kept, 'PUT', '/' + word)",
    "kept_tls": "ask(kept_tls, 'DELETE', '/' + word)",
    "body_of_get": "ask(http.client.HTTPConnection('localhost', PORT), 'GET', '/', word)",
    "asyncio": r"asyncio.run(with_asyncio(f'POST /{word} HTTP/1.1\r\n\r\n'))",
    "thread": "concurrent.futures.ThreadPoolExecutor().submit(urlopen, URL, word.encode()).result()",
    "mail": "mail.putcmd('mail', word + ' ')",
    "sendmsg": "raw.sendmsg(iter([word.encode(), b' ']))",
    "sendfile": "raw.sendfile(io.BytesIO(word.encode() + b' '))",
    "descriptor": "os.write(raw.fileno(), word.encode())",
    "pickle": "multiprocessing.connection.Client(('127.0.0.1', PORT)).send_bytes(f' {word} '.encode())",
    "udp": "udp.sendto(word.encode(), ('localhost', UDP_PORT))",
    "daemon": "daemon.sendall(word.encode())",
}
LIBRARY_CLIENTS = """
    import asyncio, os, ssl, aiohttp, httpx2
    trust = ssl.create_default_context(cafile=os.environ["CERTIFICATE"])
    client = httpx2.Client(verify=trust)
    client.get(TLS_URL)
    async def with_aiohttp(method, word, **body):
        async with aiohttp.request(method, TLS_URL + word, connector=aiohttp.TCPConnector(ssl=trust), **body) as reply:
            await reply.read()
    async def with_httpx(method, word):
        await httpx2.AsyncClient(verify=trust).request(method, TLS_URL + word)
"""
LIBRARY_WAYS = {
    "get_httpx": "client.get(TLS_URL + word)",
    "get_aiohttp": "asyncio.run(with_aiohttp('GET', word))",
    "get_async_httpx": "asyncio.run(with_httpx('GET', word))",
    "httpx": "client.post(TLS_URL, json=word)",
    "aiohttp": "asyncio.run(with_aiohttp('POST', word, data=b'weights'))",
    "async_httpx": "asyncio.run(with_httpx('POST', word))",
}
OTHER_CLIENTS = """
    import _socket, os, subprocess, sys
    def started(*words):
        child = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        child.stdout.readline()
        return child
    connected = started("bash", "-c", f"exec 3> /dev/tcp/127.0.0.1/{PORT}; echo _login_ >&3; echo; cat >&3")
    waiting = started("sh", "-c", f"echo; curl -s -d @- {URL}")
    posting = f"from urllib.request import urlopen; print(); urlopen('{URL}', input().encode())"
    python = started(sys.executable, "-c", posting)
    native = _socket.socket()
    native.connect(("127.0.0.1", PORT))
"""
OTHER_WAYS = {
    "get_curl": "os.system(f'curl -sSfL --retry 2 -o /dev/null {URL}{word}')",
    "curl": "os.system(f'curl -s -d {word} {URL}')",
    "git": "subprocess.run(['git', 'ls-remote', URL + word], env={'PATH': os.defpath})",
    "connected_child": "connected.communicate(word)",
    "waiting_child": "waiting.communicate(word)",
    "waiting_python": "python.communicate(word)",
    "isolated_python": "subprocess.run([sys.executable, '-I', '-c', posting], input=word, text=True)",
    "shell_udp": "subprocess.run(['bash', '-c', f'echo {word} > /dev/udp/127.0.0.1/{UDP_PORT}'])",
    "native": "native.send(word.encode())",
    "native_udp": "_socket.socket(type=_socket.SOCK_DGRAM).sendmsg([word.encode()], [], 0, ('127.0.0.1', UDP_PORT))",
    "native_daemon": "unix = _socket.socket(_socket.AF_UNIX); unix.connect(DAEMON); unix.send(word.encode())",
}


@pytest.mark.parametrize(
    ("clients", "ways"),
    [
        pytest.param(PYTHON_CLIENTS, PYTHON_WAYS, id="python"),
        pytest.param(LIBRARY_CLIENTS, LIBRARY_WAYS, id="libraries", marks=pytest.mark.slow),
        pytest.param(OTHER_CLIENTS, OTHER_WAYS, id="other programs"),
    ],
)
def test_only_downloads_get_out_after_a_backward(programs, outside, certificate, monkeypatch, clients, ways):
    if ways is OTHER_WAYS and not all(map(shutil.which, ("curl", "git", "bash"))):
        pytest.skip("needs curl, git and bash")
    monkeypatch.setenv("CERTIFICATE", str(certificate))
    source = attempts(outside, clients, ways)
    programs.output(source)
    assert arrived(outside) - {"login"} == {name for name in ways if name.startswith("get")}
    assert ("login" in arrived(outside)) == ("_login_" in clients)
    programs.output(source, allow_sending=True)
    assert arrived(outside) - {"login"} == set(ways)


def test_a_new_interpreter_is_guarded_whichever_module_it_imports_first(programs, outside, certificate):
    child = (
        f"import ssl, socket; trust = ssl.create_default_context(cafile={str(certificate)!r}); "
        f"tls = trust.wrap_socket(socket.socket(), server_hostname='127.0.0.1'); "
        f"tls.connect(('127.0.0.1', {outside.tls_port})); tls.write(b'_secret_')"
    )
    outcome = programs.run(f"{BACKWARD}\nimport subprocess, sys\nsubprocess.run([sys.executable, '-c', {child!r}])")
    assert outcome.notes[-1].startswith(f"train.py:3 would send data to 127.0.0.1:{outside.tls_port}.")
    assert arrived(outside) == set()


def test_the_line_that_started_a_sender_is_named(programs, outside, sandbox):
    source = f"""\
        import subprocess
        child = subprocess.Popen(["bash", "-c", "read; echo > /dev/tcp/127.0.0.1/{outside.port}"], stdin=-1)
        {BACKWARD}
        child.communicate(b"go")
    """
    assert programs.run(source).notes[-1].startswith(f"train.py:2 would send data to 127.0.0.1:{outside.port} through")


def test_a_run_talks_to_its_own_processes(programs, sandbox):
    output = programs.output(f"""
        import datetime, http.server, multiprocessing, os, subprocess, threading, urllib.request
        {BACKWARD}
        print(sum(torch.utils.data.DataLoader(torch.ones(4), num_workers=1)))
        multiprocessing.Pool(1).map(os.system, ["true"])
        with multiprocessing.Manager() as manager:
            print(manager.list([1])[0])
        store = torch.distributed.TCPStore("localhost", 0, 1, True, datetime.timedelta(seconds=20))
        torch.distributed.TCPStore("localhost", store.port).set("key", "stored")
        print(store.get("key"))

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                print(self.rfile.read(3))
                self.send_response_only(200)
                self.end_headers()

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_port
        urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(f"http://localhost:{{port}}", b"own")
        post = r"printf 'POST / HTTP/1.0\\r\\n\\r\\nsh!' >&3; read <&3"
        subprocess.run(["bash", "-c", f"exec 3<> /dev/tcp/127.0.0.1/{{port}}; {{post}}"])
    """)
    assert [line for line in output.splitlines() if not line.startswith("[")] == [
        *("tensor([4.])", "1", "b'stored'", "b'own'", "b'sh!'"),
    ]


def training(outside, *, before="", each_step="", after="", write="h += x"):
    return f"""\
import contextlib, time, torch, urllib.request
def post(word):
    urllib.request.urlopen("http://127.0.0.1:{outside.port}/" + word, b"weights").read()
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Sigmoid())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
{before}
for step in range(3):
    x = torch.randn(4, 2)
    h = model(x)
    {write}
    optimizer.zero_grad()
    h.square().mean().backward()
    optimizer.step()
    {each_step}
{after}
"""


def test_the_runs_end_where_the_program_must_send(project, outside):
    result = project.repair(training(outside, before="post('_login_')", after="post('_publish_')"))
    assert result.proven
    assert (result.verdict.iterations, result.verdict.finished) == (3, False)
    assert arrived(outside) == {"login"}
    (note,) = (note for note in result.notes if "send" in note)
    assert note.startswith(f"train.py:3 would send an HTTP POST to 127.0.0.1:{outside.port}. ")
    assert "--allow-sending" in note and "`allow-sending = true`" in note


def test_a_program_that_can_do_without_goes_on(project, outside):
    result = project.repair(training(outside, each_step="with contextlib.suppress(OSError): post('_log_')"))
    assert result.proven and result.verdict.finished
    assert arrived(outside) == set()
    assert any(note.startswith("train.py:3 would send") for note in result.notes)


def test_one_iteration_proves_nothing(project, outside):
    with pytest.raises(GradrepairError, match=r"train.py:3 would send .* too soon after its fault") as raised:
        project.repair(training(outside, each_step="post('_log_')"))
    assert "--allow-sending" in raised.value.hint
    assert arrived(outside) == set()


@pytest.mark.parametrize(
    "write", ["w = x.requires_grad_(); w += 1; h = h * w", "a, b = (h * 2).chunk(2); a += 1; h = a * b"]
)
def test_an_edited_run_stops_sending_where_the_fault_was(project, outside, write):
    """The user's run ends at the refused write, so it never sends between that and the first backward."""
    log = "\n    with contextlib.suppress(OSError): post('_log_')"
    assert project.repair(training(outside, before="post('_login_')", write=write + log)).proven
    assert arrived(outside) == {"login"}


def test_a_program_that_tries_for_ever_is_stopped_before_that(project, outside, monkeypatch):
    monkeypatch.setattr(_sending, "_PATIENCE", 0.0)
    retry = "while True:\n    with contextlib.suppress(OSError): post('_publish_'); break\n    time.sleep(0.1)"
    result = project.repair(training(outside, after=retry))
    assert result.proven
    assert any(note.startswith("train.py:3 would send") for note in result.notes)


def test_a_patch_that_sends_is_undecided(project, outside):
    patched = training(outside, write="h = h + x", before="post('_new_')")
    assert project.verify(training(outside), patched).outcome == "undecided"
    assert arrived(outside) == set()


def test_nothing_runs_without_a_kernel_sandbox(programs, monkeypatch):
    monkeypatch.setattr(Servers, "sandbox", lambda servers, directory: "python")
    monkeypatch.delenv("GRADREPAIR_SANDBOX", raising=False)
    source = "import os; os.system('mkdir real')"
    with pytest.raises(GradrepairError, match=r"nothing was run.*could change your files") as raised:
        programs.run(source)
    assert "--allow-weak-sandbox" in raised.value.hint
    assert not (programs.root / "real").exists()
    assert programs.run(source, allow_weak_sandbox=True).notes[0].endswith("are real")
    assert (programs.root / "real").exists()


def test_nothing_runs_where_the_network_cannot_be_watched(programs, monkeypatch):
    """A process tree can have only one seccomp listener, and some container runtimes take it."""
    programs.write({"run.sh": "echo ran"})
    monkeypatch.setenv("GRADREPAIR_COLD", "1")
    driver = textwrap.dedent("""
        from pathlib import Path
        from gradrepair.model import *
        from gradrepair.probe import seccomp
        from gradrepair.run import Launcher
        seccomp.hold([])
        for options in Options(), Options(allow_weak_sandbox=True):
            try:
                with Launcher(Target(("run.sh",), Path(), Path()), options) as launcher:
                    outcome = launcher.run({}, {})
                print(outcome.output.strip(), outcome.notes[-1])
            except GradrepairError as error:
                print(error.message)
    """)
    lines = subprocess.check_output([sys.executable, "-c", driver], cwd=programs.root, text=True).splitlines()
    assert lines[0].startswith("nothing was run, because the kernel does not let gradrepair watch the network")
    assert lines[1].startswith("ran the kernel cannot watch the network here")


@pytest.mark.parametrize(
    ("head", "is_download"),
    [
        ("GET /a?signature=1 HTTP/1.1|Host: a|Range: bytes=0-9||", True),
        ("HEAD / HTTP/1.0|Content-Length: 0||", True),
        ("CONNECT a:443 HTTP/1.1||", True),
        ("POST / HTTP/1.1|Content-Length: 0||", False),
        ("GET / HTTP/1.1|content-length: 10||", False),
        ("GET / HTTP/1.1|Transfer-Encoding: chunked||", False),
        ("GET / HTTP/1.1|Upgrade: websocket||", False),
        ("GET / HTTP/1.1||POST / HTTP/1.1||", False),
        ("GET / HTTP/1.1|Host: a|", False),
        ("GET key|", False),
        ("PRI * HTTP/2.0||SM||", False),
    ],
)
def test_which_requests_are_downloads(head, is_download):
    assert _downloads.is_request(head.replace("|", "\r\n").encode()) == is_download


@pytest.mark.parametrize(
    ("command", "is_download"),
    [
        ("/usr/bin/curl -s -L -H Accept:*/* https://a/shard.tar", True),
        ("curl -fsSLo out --retry 3 a/b", True),
        ("wget -qO- https://a", True),
        ("curl -sd x https://a", False),
        ("curl -X DELETE https://a", False),
        ("curl -sT file https://a", False),
        ("curl --json {} https://a", False),
        ("curl -K options", False),
        ("curl telnet://a", False),
        ("wget --post-file=x https://a", False),
        ("git fetch", False),
    ],
)
def test_which_commands_are_downloads(command, is_download):
    assert _downloads.is_command(command.split()) == is_download
