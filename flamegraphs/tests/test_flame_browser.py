"""The SVG in a real browser: alone, and beside another inside a page."""

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tcprof_core.documents.profiles import Profile, Stack
from tcprof_flame import graphs

HOSTILE = ["<script>hit=1</script>", "a&b;c", '"><img src onerror=hit=1>', "]]></svg>f(["]
STACKS = [
    (["main", "parse", "lex"], 100),
    (["main", "parse"], 100),
    (["main", "parse", "parse_number"], 200),
    (["main", "emit"], 200),
    *((["main", name], 100) for name in HOSTILE),
]


class Graph:
    def __init__(self, browser, element):
        self.browser, self.element = browser, element

    def part(self, name):
        return self.element.find_element(By.CLASS_NAME, name)

    def frame(self, name):
        script = (
            "return [...arguments[0].querySelectorAll('.frame')].find(f => f.dataset.name == arguments[1])"
        )
        return self.browser.execute_script(script, self.element, name).find_element(By.TAG_NAME, "rect")

    def share(self, name):
        return round(self.frame(name).rect["width"] / self.frame("all").rect["width"], 2)

    def point_at(self, name):
        return ActionChains(self.browser, duration=0).move_to_element(self.frame(name))

    def search(self, query):
        self.browser.execute_script("arguments[0].focus(); arguments[0].select()", self.part("search"))
        ActionChains(self.browser).send_keys(Keys.BACKSPACE, query).perform()
        return self.matches()

    def matches(self):
        return {
            frame.get_attribute("data-name") for frame in self.element.find_elements(By.CLASS_NAME, "match")
        }


def open_graphs(browser, folder, inline):
    stacks = [Stack(frames=frames, event="cpu-clock", samples=5, weight=weight) for frames, weight in STACKS]
    svg = graphs.flame_graph(
        Profile(kernel=HOSTILE[0], method="file", events=["cpu-clock"], stacks=stacks, runs=10)
    )
    path = folder / ("page.html" if inline else "graph.svg")
    path.write_text(f"<!doctype html><meta charset=utf-8><main>{svg}{svg}</main>" if inline else svg)
    browser.get_log("browser")
    browser.get(path.as_uri())
    return [Graph(browser, element) for element in browser.find_elements(By.CLASS_NAME, "tcprof-flame")]


@pytest.fixture(params=["alone", "inline"])
def graph(request, browser, tmp_path):
    yield open_graphs(browser, tmp_path, request.param == "inline")[-1]
    assert browser.get_log("browser") == []
    assert browser.execute_script("return window.hit") is None


def test_zoom(graph):
    assert (graph.share("parse"), graph.share("lex")) == (0.4, 0.1)
    assert not graph.part("reset").is_displayed()
    graph.point_at("parse").click().perform()
    assert [graph.share(name) for name in ("main", "parse", "lex", "emit")] == [1, 1, 0.25, 0]
    graph.part("reset").click()
    assert (graph.share("parse"), graph.share("emit")) == (0.4, 0.2)


def test_search_counts_a_match_inside_another_once(graph):
    assert graph.search("^parse") == {"parse", "parse_number"}
    assert graph.part("matched").text == "Matched: 40.0% of the width"
    assert graph.frame("parse").value_of_css_property("fill") == "rgb(238, 108, 238)"
    assert graph.search("lex|emit") == {"lex", "emit"}
    assert graph.part("matched").text == "Matched: 30.0% of the width"
    assert graph.search("") == set()


def test_hostile_names_stay_text_in_tooltips_labels_and_search(graph):
    for name in HOSTILE:
        graph.point_at(name).click().perform()
        graph.point_at(name).perform()
        assert graph.part("details").text == f"{name}: 10 ns per run, 10.00%, 5 samples"
        assert graph.frame(name).find_element(By.XPATH, "following-sibling::*").text == f"{name} 10 ns"
        assert graph.search(name) == {name}
        graph.part("reset").click()
    assert graph.search("f([") == {HOSTILE[3]}


def test_graphs_on_one_page_are_independent_and_follow_its_width(browser, tmp_path):
    first, second = open_graphs(browser, tmp_path, inline=True)
    second.point_at("emit").click().perform()
    first.search("lex")
    assert (first.share("emit"), second.share("emit")) == (0.2, 1)
    assert (first.matches(), second.matches()) == ({"lex"}, set())
    browser.execute_script("document.querySelector('main').style.width = '500px'")
    assert first.frame("all").rect["width"] == pytest.approx(490, abs=2)


def test_keys_work_when_it_stands_alone(browser, tmp_path):
    (graph,) = open_graphs(browser, tmp_path, inline=False)
    graph.point_at("emit").click().send_keys(Keys.ESCAPE).perform()
    assert graph.share("emit") == 0.2
    ActionChains(browser).key_down(Keys.CONTROL).send_keys("f").key_up(Keys.CONTROL).send_keys(
        "lex"
    ).perform()
    assert graph.matches() == {"lex"}
