from html.parser import HTMLParser

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from simulator.views.page import as_html
from simulator.views.story import tell
from simulator.views.text import show
from tests.support.simulations import simulate

HOSTILE = '<script>"&[bold]\x1b[2J\n'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def story(*addresses, name="web"):
    documents = service(name, "10.96.0.10"), endpoint_slice(name, map(endpoint, addresses))
    return tell(simulate(*documents), probe("default/pod-1-1", "10.96.0.10", 80))


def test_the_page_links_each_path_to_its_ending_and_to_nothing_else():
    page = Page(as_html([story("10.244.1.12", "10.244.2.11", "198.18.0.1")], ["Made up nodes."]))
    links = [found[key] for _, found in page.tags for key in ("href", "src") if key in found]
    assert links == [f"#{found['id']}" for tag, found in page.tags if tag == "article"]
    assert len(links) == 3
    for words in ("node-2", "default/pod-2-1", "outside the cluster", "Made up nodes."):
        assert words in page.text


def test_a_name_stays_text_on_the_page():
    page = Page(as_html([story(name=HOSTILE), story("10.244.2.11", name=HOSTILE)], [HOSTILE]))
    assert "script" not in {tag for tag, _ in page.tags}
    assert '<script>"&[bold]\\x1b[2J\\n' in page.text
    assert "\x1b" not in page.text


def test_a_name_stays_text_in_the_terminal(capsys):
    show([story("10.244.2.11", name=HOSTILE)], every_rule=True)
    assert '<script>"&[bold]\\x1b[2J\\n' in capsys.readouterr().out


def test_the_short_view_is_cut_but_keeps_failures(capsys):
    show([story(*(f"198.18.0.{n}" for n in range(1, 30)), "10.244.2.99")])
    output = capsys.readouterr().out
    assert "unreachable: no pod on node-2 has the address 10.244.2.99" in output
    assert output.count("delivered") == 19
    assert "and 10 more" in output
