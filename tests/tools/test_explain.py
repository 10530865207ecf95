import json
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

from tests.cli import sources
from tests.tools.advice_sources import explained, notes, saved, tilelang

MIXED = tilelang(
    """
    for i in T.Parallel(128):
        y[i] = a[i + 1] + a[2 * i] + a[b[i]] + a[0] + a[i]
    for j in T.Parallel(128):
        y[j] = y[j] * 2
    """,
    {"a": "512", "b": "128 int32"},
    "128",
)
FENCED = tilelang(
    """
    for i in T.Parallel(512):
        a[i] = a[i] * 2  # earlier
    for i in T.Parallel(128):
        y[i] = a[b[i]]  # later
    """,
    {"a": "512", "b": "128 int32"},
    "128",
)


def line_with(explanation, text):
    return next(line for line in explanation["lines"] if text in line["text"])


def test_each_line_has_its_lane_axis_and_the_kind_of_each_access(cli):
    explanation = explained(cli, MIXED)
    assert explanation["format"] == "tilelang-pto-explain/1"
    first, second = line_with(explanation, "a[0]"), line_with(explanation, "y[j] * 2")
    assert "along i" in first["lanes"] and "along i" in second["lanes"]
    (loads,) = (note for note in notes(explanation, "access") if note.startswith("load from a"))
    assert all(kind in loads for kind in ("unaligned", "stride 2", "gather", "uniform"))
    assert [note["message"] for note in second["notes"]] == [
        "load from y: optimized away, so it does not reach UB",
        "store to y: contiguous",
    ]
    assert sum(count for op, count in first["instructions"].items() if "gather" in op) == 2


def test_the_lines_account_for_the_run(cli):
    explanation = explained(cli, FENCED)
    timing = explanation["timing"]
    assert abs(sum(timing["cycles_by_cause"].values()) - timing["vf_cycles"]) < 1
    (barrier,) = (note for note in line_with(explanation, "# later")["notes"] if note["code"] == "barrier")
    ends = [line_with(explanation, mark)["line"] for mark in ("# earlier", "# later")]
    assert [span["line"] for span in barrier["related"]] == ends and timing["barriers"] == {"VST_VLD": 1}


def test_where_each_fragment_lives(cli):
    body = """
    wide = T.alloc_fragment((4096,), "float32")
    dear = T.alloc_fragment((4096,), "float32")
    total = T.alloc_fragment((1,), "float32")
    for i in T.Parallel(4096):
        wide[i] = T.cast(a[i], "float32")
        dear[i] = T.tanh(wide[i])
    T.reduce_sum(dear, total)
    for i in T.Parallel(4096):
        y[i] = wide[i] * total[0] + dear[i]
    """
    assert notes(explained(cli, tilelang(body, {"a": "4096 float16"}, "4096")), "fragment") == [
        "wide is recomputed from its source at each use",
        "dear lives in scratch UB, 16384 bytes of it",
        "total lives in registers",
    ]


def test_tile_paths_in_both_kinds_of_region(cli):
    for region in ("T.SimdVF()", "T.SimtVF(threads=128)"):
        explanation = explained(cli, tilelang("tile.add(y, a, 1)", {"a": "128"}, "128", region=region))
        assert notes(explanation, "tile-path") == ["tile.add takes the UB path: UB <- UB, scalar"]
        assert not notes(explanation, "tile")
        assert (explanation["bottleneck"] is None) == ("Simt" in region)


def test_simt_residency_is_explained(cli):
    body = """
    for k in T.serial(4):
        with T.SimtVF(threads=128):
            for i in T.Parallel(128):
                y[k, i] = y[k, i] * a[i]
    """
    shown = cli("explain", saved(tilelang(body, {"a": "128"}, "4x128", region=""))).out
    assert "resident: a is read once and stays in registers" in shown


def test_ptodsl_gets_access_kinds_and_the_accesses_that_a_barrier_separates(cli):
    explanation = explained(cli, sources.PTODSL)
    assert notes(explanation, "barrier") == ["VST_VLD orders the load on line 17 after the store on line 14"]
    assert "load of 64 x f32: contiguous" in notes(explanation, "access")


def test_a_hazard_is_explained_and_fails(cli):
    explanation = explained(cli, FENCED, "--no-barriers", status=1)
    assert "RAW hazard" in explanation["failures"][0] and notes(explanation, "lanes")


def test_the_text_goes_from_the_summary_to_the_remarks(cli):
    shown = cli("explain", saved(FENCED)).out
    parts = [
        "us, modelled",
        "GB/s",
        "bound by",
        "UB in use",
        "Pipes of",
        "bottleneck",
        "Unit pressure",
        "lanes run along i",
        "load from a: gather",
        "VST_VLD orders",
        "remark[",
    ]
    assert [shown.index(part) for part in parts] == sorted(shown.index(part) for part in parts)


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = Counter(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags[tag] += 1
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_user_text_stays_text(cli):
    markup = """</code></title><script>document.title="&amp;"</script><img src=x onerror='f()'><!-- é"""
    for number, text in enumerate((FENCED, sources.PTODSL)):
        name = sources.save(text.replace(":\n", f":  # {markup}\n"), f'{number}<b class="x">.py')
        assert cli("explain", name, "--html", "page.html").status == 0
        page = Page(Path("page.html").read_text("utf-8"))
        assert markup in page.text and name in page.text
        assert page.tags["script"] == 1 and not page.tags.keys() & {"img", "b", "link"}
        assert not page.attributes & {"src", "href", "onerror"}
        assert page.tags["rect"] and all(part in page.text for part in ("Unit pressure", "Timeline", "pto.vmi.vload"))


def test_the_trace_has_one_slice_for_each_instruction(cli):
    explanation = explained(cli, FENCED, "--trace", "trace.json")
    events = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    slices = [event for event in events if "cat" not in event]
    work = sum(event["dur"] for event in events if event["name"] == "vector function")
    assert abs(work - explanation["time"]["pipe_us"]["V"]) < 0.002
    assert "waits for MTE2 (loads)" in {event["name"] for event in events if event.get("cat") == "stall"}
    assert len(slices) == sum(sum(line["instructions"].values()) for line in explanation["lines"])
    assert max(event["ts"] + event["dur"] for event in slices) <= explanation["timing"]["vf_cycles"]
    assert "VST_VLD" in {event["name"] for event in slices}


def test_bad_destinations_get_one_line_and_write_nothing(cli):
    name = saved(sources.PTODSL)
    for flags in (["--html", "a", "--trace", "a"], ["--html", "a", "--trace", "missing/b"], ["--html", name]):
        outcome = cli("explain", name, *flags)
        assert outcome.status == 2 and len(outcome.err.splitlines()) == 1
    assert not Path("a").exists() and Path(name).read_text() == sources.PTODSL
