"""The profile's page, in the Chromium that OPDOCK_BROWSER names or that is on the path."""

import json
import os
import shutil
import signal
import subprocess
import threading

import pytest

from opdock.diagnostics import profile
from support import model

BROWSER = os.environ.get("OPDOCK_BROWSER") or shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --remote-debugging-pipe --window-size=1400,900 --disable-gpu --disable-quic --no-first-run "
    "--disable-background-networking --disable-component-update --disable-sync"
)
HOSTILE = "</script><img src=x onerror='document.title=1'><!-- $data \u2028 \" &amp;"

pytestmark = pytest.mark.skipif(not BROWSER or os.name != "posix", reason="there is no Chromium to drive")


class Browser:
    """The DevTools protocol, as JSON messages that end in a zero byte."""

    def __init__(self, process):
        self._process, self.events, self._session = process, [], {}
        target = self._send("Target.createTarget", url="about:blank")
        self._session = self._send("Target.attachToTarget", **target, flatten=True)
        for domain in "Page", "Runtime", "Network":
            self._send(f"{domain}.enable")

    def open(self, path):
        self.events.clear()
        self._send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self._receive())
        assert not self.seen("Runtime.exceptionThrown")

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def evaluate(self, expression):
        reply = self._send("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply
        return reply["result"].get("value")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(item => item.textContent)")

    def _send(self, method, **params):
        self._process.stdin.write(
            json.dumps({"id": 1, "method": method, "params": params, **self._session}).encode() + b"\0"
        )
        self._process.stdin.flush()
        while "id" not in (message := self._receive()):
            self.events.append(message)
        return message["result"]

    def _receive(self):
        return json.loads(b"".join(iter(lambda: self._process.stdout.read(1).strip(b"\0"), b"")))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    flags = [
        *FLAGS.split(),
        f"--user-data-dir={tmp_path_factory.mktemp('user')}",
        *["--no-sandbox"] * (not os.geteuid()),
    ]
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", BROWSER, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as process:
        watchdog = threading.Timer(300, process.kill)
        watchdog.start()
        try:
            yield Browser(process)
        finally:
            watchdog.cancel()
            os.killpg(process.pid, signal.SIGKILL)


def test_the_page_stands_alone_and_names_stay_text(browser, on_gpu, tmp_path):
    proto = model("g (float[4, 4] x) => (float[4, 4] y) { a = MatMul(x, x)  b = Sin(a)  y = Relu(b) }")
    proto.graph.name = proto.graph.node[1].name = HOSTILE
    profile(proto, providers=on_gpu, runs=1, html=tmp_path / "page.html")
    browser.open(tmp_path / "page.html")
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [
        (tmp_path / "page.html").as_uri()
    ]
    assert browser.texts("h1") == [HOSTILE]
    assert browser.texts("#graph title")[1] == HOSTILE
    assert [text.split()[0] for text in browser.texts("#legend .chip")] == ["fake", "cpu-numpy", "transfers"]
    product, sine, relu = browser.evaluate(
        "[...document.querySelectorAll('.box')].map(box => getComputedStyle(box).fill)"
    )
    assert product == relu != sine
    assert len(browser.texts("#graph path")) == 2
    assert browser.evaluate("timeline.getContext('2d').getImageData(0, 0, 2000, 200).data.includes(255)")
    browser.evaluate("document.querySelectorAll('.box')[1].dispatchEvent(new Event('click', {bubbles: true}))")
    assert browser.texts("#details dd")[-1] == HOSTILE
    assert browser.texts("#rows .selected td")[0] == "Sin"
    assert not browser.texts("img")


def test_six_thousand_steps_are_all_drawn_and_can_be_filtered(browser, tmp_path):
    body = " ".join(f"[n{at}_] v{at + 2} = Max(v{at}, v{at + 1})" for at in range(6000))
    proto = model(f"g (float[2] v0, float[2] v1) => (float[2] v6001) {{ {body} }}")
    profile(proto, providers=["cpu-numpy"], runs=1, html=tmp_path / "page.html")
    browser.open(tmp_path / "page.html")
    assert browser.evaluate("['.box', '#rows tr'].map(each => document.querySelectorAll(each).length)") == [6000, 200]
    browser.evaluate("filter.value = 'N5432_'; filter.oninput(); document.querySelector('#rows tr').click()")
    assert browser.texts("#rows td:nth-child(2)") == browser.texts("#graph .selected title") == ["n5432_"]
    assert browser.evaluate(
        "Math.abs(document.querySelector('#graph .selected').getBoundingClientRect().y) < innerHeight"
    )
