"""What is made of the runner's results: the means, the chart and the table."""

import dataclasses
from xml.etree import ElementTree

import pytest

from benchmarks import suite_chart
from st_suite import results
from st_suite.registry import all_cases


def result(name, ours, theirs):
    blank = results.Result.blank(all_cases()[name], "simd", 64)
    return dataclasses.replace(blank, passed=True, vf_cycles=ours, twin_vf_cycles=theirs)


def test_the_chart_and_table_show_each_kernel_once(tmp_path, capsys):
    found = [
        result("sv1_e256", 60, 60),
        result("sv1_e2048", 110, None),
        result("sv5_ub_stream", 600, 15000),
        result("sv5_keep_in_rf", 700, 20000),
        result("sv6_reload", 6000, 15000),
    ]
    (tmp_path / "results.json").write_text(results.as_json(found, {}))
    suite_chart.main([str(tmp_path / "results.json"), str(tmp_path / "chart.svg")])
    printed = capsys.readouterr().out
    assert "| `sv5_ub_stream` | 600 | 15,000 | 116 | 5,506 | 0.04 |" in printed
    assert printed.count("| `") == 3 and printed.count("Geometric mean") == 2

    groups = ElementTree.parse(tmp_path / "chart.svg").findall("{*}g")
    _legend, *ours = (float(g.get("transform")[10:].split()[0]) for g in groups if g[0].tag.endswith("circle"))
    assert ours[1] - ours[0] == pytest.approx(ours[2] - ours[1], abs=0.2) and ours[1] > ours[0]


def test_the_geometric_mean_leaves_out_products_and_then_weak_twins():
    found = [
        result("sv1_e256", 50, 100),
        result("sv8_live", 1, 8),
        result("topk_e256", 9, 1),
        result("sv1_e2048", 9, None),
    ]
    means = [(mean["cases"], mean["ratio"]) for mean in results.geometric_means(found)]
    assert means == [(2, pytest.approx(0.25)), (1, pytest.approx(0.5))]


def test_the_mean_against_published_cycles_names_the_worst_fair_case():
    found = [result("sv1_e256", 59 * 2, None), result("cf5_pnear5", 37, None), result("sv5_ub_stream", 10**6, None)]
    assert "fair twins: 1.00 over 2 cases; at worst 2.00 (sv1_e256)." in results.table(found, {})
