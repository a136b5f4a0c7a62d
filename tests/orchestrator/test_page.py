"""The page in Chromium, and the files that it links."""

import re
import shutil
import subprocess

import pytest

from evaluators import ATTACKS
from orchestrator.grid.presets import PRESETS
from orchestrator.report import outputs
from orchestrator.report.formats.latex import latex, table_to_latex
from orchestrator.report.provenance import LIBRARY, entries, to_bibtex
from orchestrator.report.tables.table import Table
from orchestrator.running import prepare
from tests.browser import chromium_page, needs_chromium
from tests.helpers import toy_grid, write_jsonl
from tests.orchestrator.computing import copy_of_trained_toy
from tests.orchestrator.filling import fill
from trainers import METHODS

LONG = "a_method_whose_name_has_no_place_to_break_and_goes_on_for_rather_too_long"


def written(folder, **changes):
    study = prepare(toy_grid(folder, seeds=[0, 1], **changes), folder / "out")
    for number, cell in enumerate({cell.key: cell for cell in study.cells}.values()):
        fill(study, cell, ["succeeded", "failed", "skipped", "failed" if number else "succeeded"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "charts_of", lambda *_: ())  # drawing is slow, and tested apart
        return outputs.write_outputs(study)[0]


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    attacks = [{"name": "deepwordbug", "query_budget": [10, 20, 30, 40, 50, 60, 70]}]
    methods = ["finetune", {"name": "freelb", "as": LONG}]
    evaluation = {"examples": 4, "attacks": attacks}
    return written(tmp_path_factory.mktemp("wide"), methods=methods, evaluation=evaluation)


@pytest.fixture(scope="module")
def window():
    with chromium_page() as page:
        yield page


@pytest.fixture
def page(window, wide):
    window.set_viewport_size({"width": 1280, "height": 900})
    window.goto("about:blank")
    window.goto((wide.out / "report.html").as_uri())
    return window


def listed(page):
    return page.locator("#list small b").all_text_contents()


@needs_chromium
def test_nothing_is_cut_off_at_1280_pixels_and_no_column_is_lost(page, wide):
    overflowing = (
        "[...document.querySelectorAll('html, .table')].filter(e => e.scrollWidth > e.clientWidth)"
    )
    assert page.evaluate(f"{overflowing}.length") == 0
    tables = [table for section in wide.sections for table in section.tables]
    assert page.locator("table").count() > len(tables)
    cells = sum(len(t.rows) * (len(t.header) - t.name_columns) for t in tables)
    assert page.locator("td:not(.name)").count() == cells
    assert tables[0].notes[0] in page.inner_text("body")


@needs_chromium
def test_on_a_telephone_the_names_stay_in_view(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator(".table").first.evaluate("e => { e.scrollLeft = 999; return e.scrollLeft }")
    name = page.locator("td.name").first.bounding_box()
    assert 0 <= name["x"] < name["x"] + name["width"] < 390 / 2


@needs_chromium
def test_the_verdict_has_its_doubts_and_only_a_table_that_is_cut_says_so(page):
    assert "two seeds" in page.inner_text(".verdict")
    assert "only 4 test examples" in page.inner_text(".verdict")
    assert page.locator(".caption:visible").count() == 1
    assert page.locator(".cut").count() == 0
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_selector(".table.cut")


@needs_chromium
def test_going_back_keeps_what_show_more_has_added(page):
    page.select_option("[name=outcome]", "")
    page.click("#more")
    (button := page.locator("#list button").nth(80)).scroll_into_view_if_needed()
    top = page.evaluate("scrollY")
    button.click()
    page.go_back()
    page.wait_for_selector("#filters")
    assert (len(listed(page)), page.evaluate("scrollY")) == (100, pytest.approx(top, abs=5))


@needs_chromium
def test_a_search_finds_words_in_any_order_and_in_the_middle_of_a_long_text(window, tmp_path):
    text = "{} " + "a " * 50 + "needle in a haystack " + "b " * 50
    rows = ({"text": text.format(n), "label": "ab"[n % 2]} for n in range(60))
    write_jsonl(tmp_path / "colours.jsonl", rows)
    results = written(tmp_path, evaluation={"examples": 4, "attacks": ["deepwordbug"]})
    window.goto((results.out / "report.html").as_uri())
    shown = listed(window)
    assert "needle" not in window.inner_text("#list")
    window.fill("#search", "haystack NEEDLE")
    assert listed(window) == shown != []


@needs_chromium
def test_a_preview_shows_no_link_to_a_file(window, wide):
    window.goto("about:blank")
    window.set_content('<iframe sandbox="allow-scripts" width="1200" height="800"></iframe>')
    html = (wide.out / "report.html").read_text()
    window.evaluate("html => document.querySelector('iframe').srcdoc = html", html)
    (frame := window.frame_locator("iframe")).locator("body.preview").wait_for()
    links = frame.locator("a:visible").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert {link[0] for link in links} == {"#"}


@needs_chromium
def test_the_theme_follows_the_system(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return int(re.search(r"\d+", colour)[0])

    assert brightness("dark") < 50 < 200 < brightness("light")


@needs_chromium
def test_examples_are_searched_compared_and_kept_over_back_and_a_reload(page, wide):
    page.select_option("[name=method]", "finetune")
    page.select_option("[name=attack]", index=1)
    assert listed(page) == ["finetune"] * 3
    planned = wide.study.cells[0]
    evaluation, ids = [*planned.evaluations.items()][1]
    text = next(row.text for row in evaluation.part.rows.rows if row.id == ids[0])
    page.fill("#search", "words that no example has")
    assert listed(page) == []
    page.fill("#search", text.upper())
    assert listed(page) == ["finetune"] * 2

    page.click("#list button")
    assert (listed(page)[:4], len(listed(page))) == (["finetune"] * 2 + [LONG] * 2, 4 * 7)
    for leave in (lambda: None, lambda: page.goto("about:blank"), lambda: page.click("nav a")):
        leave()
        page.go_back()
        page.wait_for_selector("#filters")
        assert (page.input_value("[name=method]"), listed(page)) == ("finetune", ["finetune"] * 2)
    page.reload()
    assert (page.input_value("#search"), listed(page)) == (text.upper(), ["finetune"] * 2)


@needs_chromium
def test_the_examples_of_checkpoints_are_named_by_their_model_and_shown_once(window, tmp_path):
    models = [
        {"path": str(copy_of_trained_toy(tmp_path / name, epochs)), "as": name}
        for name, epochs in {"march": 1, "april": 12}.items()
    ]
    evaluation = {"examples": 4, "attacks": ["deepwordbug"]}
    results = written(tmp_path, models=models, methods=["none"], evaluation=evaluation)
    window.goto((results.out / "report.html").as_uri())
    window.select_option("[name=outcome]", "")
    assert listed(window) == ["march"] * 4 + ["april"] * 4


def test_every_link_leads_to_a_file_and_every_table_is_linked(wide):
    links = set(re.findall(r'href="([^#"]+)"', (wide.out / "report.html").read_text()))
    assert [link for link in links if not (wide.out / link).exists()] == []
    tables = {f"tables/{path.name}" for path in (wide.out / "tables").iterdir()}
    assert links >= tables | {"references.bib", "tables.tex"}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_character_compiles(tmp_path):
    codes = [*range(0x450), *range(0x2000, 0x2300)]
    body = "\n\n".join(latex(f"a{chr(code)}b {chr(code) * 2}") for code in codes)
    (tmp_path / "all.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="ascii"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "all"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout[-1000:]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_paper_can_input_every_table_and_cite_every_work(wide, tmp_path):
    tall = Table("Tall", ["row", "value"], [[f"{LONG} {n}", "1"] for n in range(30)])
    (tmp_path / "tall.table.tex").write_text(table_to_latex("Many", tall, "tall"))
    files = [*(wide.out / "tables").glob("*.table.tex"), tmp_path / "tall.table.tex"]
    shutil.copy(LIBRARY, tmp_path / "all.bib")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\setlength{\textwidth}{14cm}"
        r"\renewcommand{\resizebox}[3]{\sbox0{#3}\typeout{WIDTH \the\wd0}\usebox0}\begin{document}"
        + "".join(f"\\input{{{file}}}\\clearpage\n" for file in files)
        + r"\nocite{*}\bibliographystyle{plain}\bibliography{all}\end{document}"
    )

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-1000:]
        return done.stdout

    log = run("pdflatex", "-halt-on-error", "paper")
    text_width = 398  # in points; shrunk by a tenth at most, type of 9 points stays above 8
    assert max(map(float, re.findall(r"WIDTH ([\d.]+)", log))) < text_width / 0.9
    assert "Float too large" not in log
    labels = re.findall(r"\\newlabel\{tab:(.*?)\}", (tmp_path / "paper.aux").read_text())
    assert {file.name.removesuffix(".table.tex") for file in files} | {"tall:2"} <= set(labels)
    assert len(labels) == len(set(labels))
    assert "Warning" not in run("bibtex", "paper")
    run(
        "pdflatex",
        "-halt-on-error",
        r"\documentclass{article}\begin{document}\input{paper.bbl}\end{document}",
    )


def test_the_references_are_those_of_what_the_study_used(wide, tmp_path):
    def cited(bibtex):
        return set(re.findall(r"@\w+\{(.*),", bibtex))

    used = {"zhu2020freelb", "gao2018deepwordbug", "morris2020textattack"}
    assert cited((wide.out / "references.bib").read_text()) == used
    grid = toy_grid(tmp_path, methods=[{"name": "finetune", "as": "dsrm"}], training={"lora": {}})
    assert cited(to_bibtex(prepare(grid))) == {"hu2022lora"}


def test_every_published_method_attack_and_preset_has_an_entry():
    named = {*METHODS, *ATTACKS, *PRESETS} - set().union(*entries().values())
    ours = {
        "finetune",
        "none",
        "any_typo",
        "any_synonym",
        "any_unicode",
        "insertion",
        "option_order",
    }
    assert named == ours
