import json
import re
import shutil
import subprocess
from html import escape, unescape

import pytest

from tests.support.manifests import manifest, service, workload
from tests.support.policies import app, block, company, policy, web, within

CANARY = {"track": "canary"}
APP = [
    workload("client"),
    within("other", workload("stranger")),
    *web(3),
    workload("canary", labels={"app": "web"} | CANARY),
    policy("in", "web", ingress=[{"from": [app("web")]}]),
    policy(
        "stable",
        podSelector={"matchExpressions": [{"key": "track", "operator": "DoesNotExist"}]},
        ingress=[{"from": [app("client")]}],
    ),
]
# It drives the page in a frame, since the page's own policy admits no other script.
HARNESS = """<iframe width="1500" height="1700" srcdoc="%s"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, one = (selector) => page.querySelector(selector);
  const all = (selector) => [...page.querySelectorAll(selector)].filter((e) => e.offsetParent);
  const overlaps = (selector, start, end) => all(selector).map((e) => e.getBoundingClientRect())
    .filter((box, index, boxes) => index && box[start] < boxes[index - 1][end] - 0.5).length;
  const found = {
    cells: all("td[data-n]").length,
    width: one("#grid").offsetWidth,
    overlaps: overlaps("#grid th[scope=row] div", "top", "bottom")
      + overlaps("#grid th[scope=col] div", "left", "right"),
    fetched: frames[0].performance.getEntriesByType("resource").length,
  };
  for (const [id, value] of [["from", "team-2/app-12"], ["to", "team-3/"]]) {
    one(`#${id}`).value = value;
    one(`#${id}`).dispatchEvent(new Event("input", { bubbles: true }));
  }
  found.filtered = all("td[data-n]").length;
  all("td[data-n]")[0].dispatchEvent(new Event("pointerover", { bubbles: true }));
  found.hovered = one("#detail").innerText;
  one("#grid").dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
  found.stepped = one("#detail").innerText;
  document.querySelector("pre").textContent = JSON.stringify(found);
};
</script>"""


def test_json(run):
    document = json.loads(run("map", APP, "-o", "json"))
    reaches = {
        each["name"]: (access["reach"], access["share"])
        for each in document["clients"]
        for access in [each["reaches"]["default/web:80/TCP"]]
    }

    assert reaches == {
        "outside": ("not at all", 0),
        "default/canary": ("wholly", 1),
        "default/client": ("partly", 0.75),
        "default/web": ("wholly", 1),
        "other/stranger": ("not at all", 0),
    }


@pytest.mark.parametrize("allowed", ["10.244.1.11/32", "fd00:10:244:1::11/128"])
def test_a_policy_that_admits_one_family_admits_half_of_a_dual_stack_client(run, allowed):
    def pod(name, host):
        addresses = [{"ip": f"10.244.1.{host}"}, {"ip": f"fd00:10:244:1::{host}"}]
        return manifest("Pod", name, {"app": name}, apiVersion="v1", status={"podIPs": addresses})

    guard = policy("in", "web", ingress=[{"from": [block(allowed)]}])
    dual_stack = service("web", ipFamilyPolicy="RequireDualStack")
    documents = [pod("client", 11), pod("web", 12), dual_stack, guard]

    (client,) = json.loads(run("map", documents, "--from=default/client", "-o", "json"))["clients"]

    access = client["reaches"]["default/web:80/TCP"]
    assert (access["reach"], access["share"]) == ("partly", 0.5)


def test_text(run):
    assert run("map", APP, "--from=default/client").splitlines()[:3] == [
        "Deployment default/client",
        "  partly      default/web:80",
        "              (75% gets through; no ingress rule of NetworkPolicy default/in allows it)",
    ]


def test_without_policy_all_is_reached(run):
    assert "4 wholly, 0 partly, 1 not at all" in run("map", APP, "--no-network-policy")


def test_a_filter_that_matches_nothing_is_bad_input(run):
    assert "has nothing in 'shop'" in run("map", APP, "--to=shop", status=2)


def test_names_stay_text_in_the_page(run):
    name = "<script><img src=x>"
    foreign = manifest("CiliumNetworkPolicy", name, apiVersion="cilium.io/v2")
    page = run("map", [*APP, foreign], "-o", "html")

    assert escape(name) in page
    assert "<img" not in page


@pytest.mark.slow
def test_the_page_in_a_browser(run, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    harness = tmp_path / "harness.html"
    harness.write_text(HARNESS % escape(run("map", company(100), "-o", "html")))
    flags = "--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"
    command = [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", harness.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = json.loads(unescape(re.search(r"<pre>(.*?)</pre>", dom)[1]))

    assert (found["cells"], found["filtered"]) == (101 * 100, 10)
    assert (found["overlaps"], found["fetched"]) == (0, 0)
    assert found["width"] < 1500
    assert found["hovered"].startswith("Deployment team-2/app-12 → team-3/app-13:80: not at all")
    assert "team-3/app-23:80" in found["stepped"]
