"""Opening an export in the browser that OPDOCK_BROWSER names. Pages are served on loopback only."""

import contextlib
import functools
import http.server
import threading

_FLAGS = (
    "--enable-features=WebMachineLearningNeuralNetwork --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)


class _Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def launched(executable):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, headless=True, args=_FLAGS.split())


@contextlib.contextmanager
def opened(browser, folder, query=""):
    """The export's page, once it has given its verdict."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Quiet, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            with browser.new_page() as page:
                page.goto(f"http://127.0.0.1:{server.server_port}/?{query}")
                page.wait_for_selector("#verdict[data-state]", timeout=120_000)
                yield page
        finally:
            server.shutdown()
