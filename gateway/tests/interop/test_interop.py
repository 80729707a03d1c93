"""The gateway between real programs on loopback. `.ci/steps/proxy.sh` installs them and runs this."""

import http.client
import itertools
import json
import os
import queue
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import grpc
from websockets.sync.client import connect as connect_websocket

VCORE = os.environ["VCORE_BINARY"]
TIMEOUT = 60


def wait_until(description, condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {description}"
        time.sleep(0.02)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def open_connection(port):
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT))


def send_request(connection, method="GET", path="/", body=None):
    connection.request(method, path, body)
    response = connection.getresponse()
    response.text = response.read().decode()
    return response


def send_get(port, path="/"):
    with open_connection(port) as connection:
        return send_request(connection, path=path)


def count_statuses(port, client_count, run_client):
    """Runs the generator `run_client(index, connection)` in each client, and counts the statuses."""

    def collect_statuses(index):
        with open_connection(port) as connection:
            return Counter(response.status for response in run_client(index, connection))

    with ThreadPoolExecutor(client_count) as pool:
        return sum(pool.map(collect_statuses, range(client_count)), Counter())


class InteropTest(unittest.TestCase):
    def create_directory(self):
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        # nginx's workers run as another user.
        directory.chmod(0o755)
        return directory

    def start_process(self, *arguments, **options):
        options.setdefault("cwd", Path(__file__).parent)
        process = self.enterContext(subprocess.Popen([str(word) for word in arguments], **options))
        self.addCleanup(process.terminate)
        return process

    def start_gateway(self, upstream_port, settings="", ceiling=64):
        config = self.create_directory() / "gateway.toml"
        config.write_text(f"{settings}\ndrain_timeout = '1s'\nthreads = 1\ncapacity.ceiling = {ceiling}")
        addresses = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]
        upstream = ["--upstream", f"http://127.0.0.1:{upstream_port}"]
        self.gateway = process = self.start_process(
            VCORE, "gateway", *addresses, *upstream, "--config", config, stdout=subprocess.PIPE, text=True
        )
        port, self.admin_port = map(int, re.findall(r"127\.0\.0\.1:(\d+)", process.stdout.readline())[:2])
        return port

    def get_cores_in_use(self):
        return json.loads(send_get(self.admin_port, "/limits").text)["in_use"]

    def start_python_server(self, command):
        port = find_free_port()
        self.start_process(sys.executable, "-m", *command.format(port=port).split())
        wait_until("the server listens", lambda: is_listening(port))
        return port

    def start_gunicorn(self):
        return self.start_python_server(
            "gunicorn apps:wsgi_app --bind 127.0.0.1:{port} --threads 8 --graceful-timeout 1 --log-level critical"
        )

    def start_uvicorn(self):
        return self.start_python_server("uvicorn apps:asgi_app --port {port} --log-level critical")

    def start_nginx(self, location, listen_flags=""):
        port, directory = find_free_port(), self.create_directory()
        (directory / "nginx.conf").write_text(
            f"""daemon off; pid nginx.pid; error_log stderr crit; events {{}}
            http {{
                access_log off; keepalive_requests 100;
                client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c;
                uwsgi_temp_path d; scgi_temp_path e;
                server {{ listen 127.0.0.1:{port} {listen_flags}; location / {{ {location} }} }}
            }}"""
        )
        self.nginx = self.start_process("nginx", "-e", "stderr", "-p", directory, "-c", "nginx.conf")
        wait_until("nginx listens", lambda: is_listening(port))
        return port

    def start_haproxy(self, directives):
        port, config = find_free_port(), self.create_directory() / "haproxy.cfg"
        config.write_text(f"global\nmaxconn 64\nlisten app\nmode http\nbind 127.0.0.1:{port}\n{directives}\n")
        self.start_process("haproxy", "-q", "-db", "-f", config)
        wait_until("HAProxy listens", lambda: is_listening(port))
        return port

    def start_grpc(self, handler, settings=""):
        """Serves `handler` as a two-way streaming method, and returns a stub that calls the gateway."""
        server = grpc.server(ThreadPoolExecutor(4))
        methods = {"Stream": grpc.stream_stream_rpc_method_handler(handler)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", methods)])
        upstream_port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.addCleanup(server.stop, None)
        port = self.start_gateway(upstream_port, f"upstream_http2 = true\n{settings}")
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        return self.enterContext(channel).stream_stream("/Test/Stream")

    def test_gunicorn_stalled_upload_is_not_stored(self):
        port = self.start_gateway(self.start_gunicorn(), "client_timeout = '1s'")
        with open_connection(port) as connection:
            self.assertEqual(send_request(connection, "PUT", body=b"x" * 1000).text, "[1000]")
            connection.request("PUT", "/", b"x" * 400, {"content-length": "1000"})
            self.assertEqual(connection.getresponse().status, 408)
        wait_until("the cores are released", lambda: self.get_cores_in_use() == 0)
        self.assertEqual(send_get(port).text, "[1000]")

    def test_gunicorn_keep_alive_timeout_causes_no_502(self):
        upstream_port = self.start_gunicorn()
        port = self.start_gateway(upstream_port)

        def run_client(index, connection):
            for _ in range(3):
                yield send_request(connection, "POST" if index % 4 == 0 else "GET")
                # The idle time under test lies around gunicorn's timeout of 2 s.
                time.sleep(1.95 + index * 0.004)

        self.assertEqual(count_statuses(port, 32, run_client), {200: 96})

    def test_nginx_reload_causes_no_502(self):
        port = self.start_gateway(self.start_nginx("return 200;"))

        def run_client(index, connection):
            for request_index in range(300):
                if index == 0 and request_index % 30 == 0:
                    self.nginx.send_signal(signal.SIGHUP)
                yield send_request(connection)

        self.assertEqual(count_statuses(port, 8, run_client), {200: 2400})

    def test_nginx_goaway_loses_no_post(self):
        backend_port = self.start_nginx("return 200;")
        nginx_port = self.start_nginx(f"proxy_pass http://127.0.0.1:{backend_port};", "http2")
        port = self.start_gateway(nginx_port, "upstream_http2 = true")

        def run_client(_, connection):
            return (send_request(connection, "POST", body=b"x" * 100_000) for _ in range(100))

        self.assertEqual(count_statuses(port, 16, run_client), {200: 1600})

    def test_haproxy_early_hints_reach_curl(self):
        link = "</a.css>;rel=preload"
        upstream_port = self.start_haproxy(f"http-request early-hint link {link}\nhttp-request return status 200")
        certificate, key = (self.create_directory() / name for name in ["cert.pem", "key.pem"])
        generate = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost"
        subprocess.run([*generate.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
        tls_settings = f"tls_cert = '{certificate}'\ntls_key = '{key}'"

        for scheme, upstream_http2 in itertools.product(["http", "https"], ["false", "true"]):
            settings = f"upstream_http2 = {upstream_http2}\n{tls_settings if scheme == 'https' else ''}"
            port = self.start_gateway(upstream_port, settings)
            for flag, version in [("--http1.0", "1.0"), ("--http1.1", "1.1"), ("--http2-prior-knowledge", "2")]:
                with self.subTest(scheme=scheme, upstream_http2=upstream_http2, version=version):
                    command = ["curl", "-sSi", "--noproxy", "*", "--cacert", certificate, flag]
                    url = f"{scheme}://localhost:{port}/"
                    output = subprocess.check_output([*command, url], text=True, timeout=TIMEOUT)
                    hints = [] if version == "1.0" else [f"HTTP/{version} 103", f"link: {link}"]
                    lines = re.findall(r"^HTTP/\S+ \d+|^link: .*", output, re.MULTILINE)
                    self.assertEqual(lines, [*hints, f"HTTP/{version} 200"])

    def test_idle_connections_after_large_responses_use_little_memory(self):
        directory = self.create_directory()
        (directory / "large").write_bytes(b"x" * 2**20)
        port = self.start_gateway(self.start_nginx(f"root {directory};"))

        def open_idle_connections(count):
            for _ in range(count):
                response = send_request(self.enterContext(open_connection(port)), path="/large")
                self.assertEqual(len(response.text), 2**20)
            status = Path(f"/proc/{self.gateway.pid}/status").read_text()
            return int(re.search(r"RssAnon:\s+(\d+)", status)[1])

        initial_kilobytes = open_idle_connections(50)
        kilobytes_each = (open_idle_connections(800) - initial_kilobytes) / 800
        self.assertLess(kilobytes_each, 48)

    def test_nginx_in_front_reports_truncated_response(self):
        port = self.start_gateway(self.start_uvicorn())
        front_port = self.start_nginx(f"proxy_pass http://127.0.0.1:{port}; proxy_http_version 1.0;")
        self.assertEqual(send_get(front_port, "/counts/").status, 200)
        with self.assertRaises((http.client.HTTPException, ConnectionError)):
            send_get(front_port, "/fail")

    def test_starlette_redirect_names_gateway(self):
        port = self.start_gateway(self.start_uvicorn())
        self.assertEqual(send_get(port, "/counts").headers["location"], f"http://127.0.0.1:{port}/counts/")

    def test_uvicorn_cancelled_event_stream_stops_and_releases_cores(self):
        upstream_port = self.start_uvicorn()
        port = self.start_gateway(upstream_port, "abandon_timeout = '1h'")
        with open_connection(port) as connection:
            connection.request("GET", "/events")
            with connection.getresponse() as response:
                self.assertEqual(response.readline(), b"data: event\n")
        wait_until("the stream stops", lambda: '"streams":0' in send_get(upstream_port, "/counts/").text)
        wait_until("the cores are released", lambda: self.get_cores_in_use() == 0)

    def test_uvicorn_handler_that_outlives_its_connection_keeps_cores(self):
        upstream_port = self.start_uvicorn()
        port = self.start_gateway(upstream_port, ceiling=1)
        self.assertEqual(send_get(port, "/work").status, 200)
        start = time.monotonic()
        with open_connection(port) as connection:
            connection.request("GET", "/work")
            wait_until("the handler runs", lambda: '"active":1' in send_get(upstream_port, "/counts/").text)
        wait_until("the cores are released", lambda: self.get_cores_in_use() == 0)
        self.assertGreaterEqual(time.monotonic() - start, 1)

    def test_uvicorn_websocket_holds_cores_until_closed(self):
        port = self.start_gateway(self.start_uvicorn())
        with connect_websocket(f"ws://127.0.0.1:{port}/echo", proxy=None) as websocket:
            for message in ["short", "long" * 100_000]:
                websocket.send(message)
                self.assertEqual(websocket.recv(TIMEOUT), message)
            self.assertEqual(self.get_cores_in_use(), 1)
        wait_until("the cores are released", lambda: self.get_cores_in_use() == 0)

    def test_grpc_stream_survives_client_pause(self):
        def handle_stream(requests, _):
            yield next(requests)
            for _ in range(10):
                time.sleep(0.2)
                yield b"tick"
            yield from requests

        requests = queue.Queue()
        requests.put(b"1")
        call = self.start_grpc(handle_stream, "client_timeout = '1s'")(iter(requests.get, None), timeout=TIMEOUT)
        self.assertEqual([next(call) for _ in range(11)], [b"1"] + [b"tick"] * 10)
        for message in [b"2", b"3", b"4", None]:
            requests.put(message)
        self.assertEqual((list(call), call.code()), ([b"2", b"3", b"4"], grpc.StatusCode.OK))

    def test_grpc_cancel_reaches_server(self):
        is_ended = threading.Event()

        def handle_stream(_, context):
            context.add_callback(is_ended.set)
            yield b"started"
            is_ended.wait(2 * TIMEOUT)

        call = self.start_grpc(handle_stream, "abandon_timeout = '1h'\nupstream_timeout = '1h'")(iter([b""]))
        self.assertEqual(next(call), b"started")
        call.cancel()
        self.assertTrue(is_ended.wait(TIMEOUT))
        wait_until("the cores are released", lambda: self.get_cores_in_use() == 0)

    def test_grpc_cancel_by_server_is_not_internal_error(self):
        def handle_stream(_, context):
            yield b"started"
            context.cancel()

        call = self.start_grpc(handle_stream)(iter([b""]), timeout=TIMEOUT)
        with suppress(grpc.RpcError):
            list(call)
        self.assertEqual(call.code(), grpc.StatusCode.CANCELLED)


if __name__ == "__main__":
    unittest.main()
