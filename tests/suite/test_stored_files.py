"""Files that a released runner wrote. Never edit those in `stored/`: a new format gets a new sample beside them."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks import suite_chart
from st_suite import baseline, results

STORED = Path(__file__).with_name("stored")
BASELINES, REPORTS = (sorted(STORED.glob(f"{kind}-*.json")) for kind in ("baseline", "results"))


def read(path):
    return json.loads(path.read_bytes())


def stored_results():
    return [results.Result(**case) for case in read(STORED / "results-1.json")["cases"]]


def test_the_current_formats_have_samples():
    assert {baseline.FORMAT, results.FORMAT} <= {read(path)["format"] for path in BASELINES + REPORTS}


@pytest.mark.parametrize("path", BASELINES, ids=lambda path: path.name)
def test_a_stored_baseline_still_finds_a_regression(path):
    slower, same = found = stored_results()
    slower.vf_cycles += 1
    assert baseline.compare(baseline.read(path), found) == ""
    assert (slower.regression, same.regression) == ("57 cycles, up from 56 in the baseline", "")


@pytest.mark.parametrize("path", REPORTS, ids=lambda path: path.name)
def test_a_stored_report_still_makes_a_chart(path, tmp_path, capsys):
    suite_chart.main([str(path), str(tmp_path / "chart.svg")])
    assert "| `sv1_e256` | 56 | 59 | 54 | 727 | 0.95 |" in capsys.readouterr().out


def test_the_same_results_are_still_written_the_same_way():
    found, stored = stored_results(), read(STORED / "results-1.json")
    written = json.loads(results.as_json(found, {}))
    assert written.keys() >= stored.keys() and written["skipped"] == stored["skipped"]
    for new, old in zip(written["cases"], stored["cases"], strict=True):
        assert new.items() >= old.items()
    for new, old in zip(written["geometric_means"], stored["geometric_means"], strict=True):
        assert {key: new[key] for key in old} == {key: pytest.approx(value) for key, value in old.items()}
    assert json.loads(baseline.updated({}, found)) == read(STORED / "baseline-1.json")
    junit = ElementTree.canonicalize(results.as_junit(found, {}))
    assert junit == ElementTree.canonicalize(from_file=STORED / "junit.xml")


@pytest.mark.parametrize("text", [None, "{", "[]", '{"format": "st-suite-results/99"}'])
def test_the_chart_refuses_a_file_that_is_no_report(text, tmp_path, capsys):
    path = tmp_path / "results.json"
    if text:
        path.write_text(text)
    with pytest.raises(SystemExit):
        suite_chart.main([str(path), str(tmp_path / "chart.svg")])
    assert str(path) in capsys.readouterr().err
