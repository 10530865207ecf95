"""The walker and rebuilder of TIR, on a small tree made by hand."""

from tilelang import tvm

from tilelang_pto import tir
from tilelang_pto.tir import tirx
from tilelang_pto.tir.loops import walk_with_facts
from tilelang_pto.tir.outline import Outline, outside_regions
from tilelang_pto.tir.regions import in_region

X = tirx.decl_buffer((16,), "int32", "x")
INDEX = tirx.Var("i", "int32")


def store(number):
    return tirx.BufferStore(X, number, [0])


def tree():
    """0;  for i in range(8): { if i < 3: { 1; 2 } else: 3;  region: 4 };  5"""
    branch = tirx.IfThenElse(INDEX < 3, tirx.SeqStmt([store(1), store(2)]), store(3))
    loop = tirx.For(INDEX, 0, 8, tirx.ForKind.SERIAL, tirx.SeqStmt([branch, in_region(store(4))]))
    return Outline(tirx.SeqStmt([store(0), loop, store(5)]))


def stores(sites):
    return {int(site.stmt.value): site for site in sites if isinstance(site.stmt, tirx.BufferStore)}


def test_sites_know_what_is_around_them():
    outline = tree()
    at = stores(outline.sites)
    assert list(at) == [0, 1, 2, 3, 4, 5]
    assert outline.sites == sorted(outline.sites, key=lambda site: site.order)
    assert [len(site.loops) for site in at.values()] == [0, 1, 1, 1, 1, 0]
    assert [number for number, site in at.items() if site.in_region(tir.SIMD)] == [4]
    tvm.ir.assert_structural_equal([at[2].guards, at[3].guards], [[INDEX < 3], [tirx.Not(INDEX < 3)]])


def test_a_walk_can_stay_out_of_regions():
    assert list(stores(tree().walk(outside_regions))) == [0, 1, 2, 3, 5]


def test_a_statement_dominates_only_the_rest_of_its_body():
    at = stores(tree().sites)
    pairs = {(a, b) for a in at for b in at if at[a].dominates(at[b])}
    assert pairs == {(0, 1), (0, 2), (0, 3), (0, 4), (0, 5), (1, 2)}


def test_an_edit_changes_one_place_of_a_shared_node():
    shared = store(7)
    outline = Outline(tirx.SeqStmt([shared, shared]))
    new = outline.rebuild({outline.sites[1]: lambda stmt: tir.replace(stmt, value=8)})
    assert list(stores(Outline(new).sites)) == [7, 8]


def test_edits_delete_and_insert():
    outline = tree()
    at = stores(outline.sites)
    new = Outline(outline.rebuild({at[1]: lambda _: None, at[3]: lambda old: tir.sequence([store(9), old])}))
    assert list(stores(new.sites)) == [0, 2, 9, 3, 4, 5]
    assert stores(new.sites)[4].region.stmt.same_as(at[4].region.stmt)
    assert outline.rebuild({}) is outline.root


def test_a_lazy_operand_has_its_guard():
    choice = tirx.if_then_else(INDEX < 3, X[1], X[2])
    uses = Outline(tirx.BufferStore(X, choice, [X[3]])).accesses
    assert [(use.is_store, len(use.guards)) for use in uses] == [(False, 1), (False, 1), (False, 0), (True, 0)]


def test_facts_hold_only_inside_their_branch():
    facts = tvm.arith.Analyzer()
    sites = walk_with_facts(tree().top, facts, lambda site: True, lambda value: True)
    assert list(stores(site for site in sites if facts.can_prove(INDEX < 3))) == [1, 2]
