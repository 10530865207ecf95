"""`tl.sim.printf`."""

from tests.sim.kernels import run


def test_a_run_that_takes_a_second_pass_prints_once(capsys):
    body = """
        a = v.vload(x, 0, size=64)
        v.vstore(v.vbrc(pto.f32(1), size=64), x, 40)
        tl.sim.printf("core %d, 5%%", core)
        v.vstore(a, y, 0, v.create_mask(40, size=64))
    """
    run(body, n=40)
    assert capsys.readouterr().out == "core 0, 5%\n"
