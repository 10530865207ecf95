"""Random hand-written `T.vmi` regions whose accesses crowd into a few rows, so that most have dependences."""

import importlib.util
import random

from barriers.regions import kernel

_HEAD = """\
import tilelang.ascend.language as T

V, S = T.vmi, T.simd


@T.macro
def region(x, y, z, ix, n):
    full = V.create_mask(64, size=64)
    ramp = V.vinterpret_cast(V.vci(T.int32(0), size=64), "uint32")
    one = V.vbrc(T.float32(1), size=64)
    a = V.alloc_var("float32", size=64)
    b = V.alloc_var("float32", size=64)
    a = one
    b = one
"""


def random_kernel(seed, folder, *, static):
    """A `static` region has no address, bound or branch that depends on data or on the argument `n`."""
    path = folder / f"region_{seed}.py"
    path.write_text(_HEAD + "".join(f"{line}\n" for line in _Writer(seed, static).block([], [], 1)))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return kernel(module.region)


class _Writer:
    def __init__(self, seed, static):
        self.random, self.static, self.names = random.Random(seed), static, 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def index(self, loops, unit):
        """Less than 760, and a multiple of `unit`."""
        terms = [str(self.pick(0, 0, 64, 64, 128, 8, 40) + (self.pick(0, 1, 5) if unit == 1 else 0))]
        for loop in loops:
            terms += self.pick([], [], [f"64 * {loop}"], [f"64 * {loop}"], [f"8 * {loop}"], [f"64 * (3 - {loop})"])
        if not self.static and self.random.random() < 0.2:
            terms.append(self.pick(f"8 * (ix[{self.pick(0, 1, *loops)}] % 4)", "8 * (n % 7)"))
        return " + ".join(terms)

    def place(self, loops, unit=1):
        return f"{self.pick('x', 'x', 'y', 'y', 'z')}[{self.index(loops, unit)}]"

    def mask(self, loops):
        choices = ["full", f"V.create_mask({self.pick(1, 8, 24, 41)}, size=64)"]
        choices.append(f'V.vcmps(ramp, T.uint32({self.pick(8, 24, 56)}), full, "{self.pick("lt", "ge", "ne")}")')
        choices += [f"V.create_mask({self.pick(8, 72, 136)} - 64 * {loop}, size=64)" for loop in loops]
        if not self.static:
            choices += [
                "V.create_mask(n % 70, size=64)",
                f'V.vcmps(V.vload({self.place(loops)}, size=64), 0.75, full, "gt")',
            ]
        mask = self.pick(*choices)
        return f"V.vand({mask}, {self.mask(loops)})" if self.random.random() < 0.1 else mask

    def offsets(self):
        data = [] if self.static else ['V.vinterpret_cast(V.vload(ix[0], size=64), "uint32")']
        return self.pick("V.vmuls(ramp, T.uint32(3), full)", "V.vxor(ramp, V.vshrs(ramp, T.uint32(2), full))", *data)

    def value(self, loops, values, depth=2):
        def inner():
            return self.value(loops, values, depth - 1)

        leaves = [lambda: f"V.vload({self.place(loops)}, size=64)"] * 5 + [
            lambda: self.pick("one", "a", "b", *values),
            lambda: self.pick("a", *values),
            lambda: self.pick(
                f"V.vbrc({self.place(loops)}, size=64)",
                f"V.vbrc(V.vload({self.place(loops)}, size=1), size=64)",
                f"V.vbrc(V.vload({self.place(loops, 8)}, size=8), size=64, group=8)",
                f"V.vgather({self.place(loops)}, {self.offsets()}, {self.mask(loops)})",
            ),
        ]
        operations = [
            lambda: f"V.vmax({inner()}, {inner()})",
            lambda: f"V.vmin({inner()}, {inner()}, {self.mask(loops)})",
            lambda: f"V.vsel({self.mask(loops)}, {inner()}, {inner()})",
            lambda: self.pick(
                f"V.vbrc(V.vcmax({inner()}, V.create_mask({self.pick(8, 64)}, size=64)), size=64)",
                f"V.{self.pick('vintlv', 'vdintlv')}({inner()}, {inner()}, full)[{self.pick(0, 1)}]",
                f"V.vselr({inner()}, V.vshrs(ramp, T.uint32(1), full))",
            ),
        ]
        return self.pick(*leaves, *(operations if depth else ()))()

    def statement(self, loops, values):
        value = self.value(loops, values)
        draw = self.random.random()
        if draw < 0.25:
            return f"V.vstore({value}, {self.place(loops)})"
        if draw < 0.45:
            return f"V.vstore({value}, {self.place(loops, 8)}, {self.mask(loops)})"
        if draw < 0.55:
            place = self.place(loops)
            return f"V.vstore(V.vmax(V.vload({place}, size=64), {value}), {place})"
        if draw < 0.67:
            values.append(self.name("v"))
            return f"{values[-1]} = V.vabs({value})"
        if draw < 0.8:
            register = self.pick("a", "b")
            dropping = f"V.vsel({self.mask(loops)}, {value}, {register})"
            if draw < 0.7:
                return f"V.vstore({register}, {self.place(loops)}); {register} = V.vabs({value})"
            return f"{register} = " + self.pick(f"V.vmax({register}, {value})", dropping)
        return self.pick(
            f"{self.place(loops)} = {self.place(loops)}",
            f"V.vstore(V.vcmin({value}, full), {self.place(loops)})",
            f"V.vstore(V.vabs(V.vload({self.place(loops)}, size=128)), {self.place(loops)})",
            f"V.vstore({value}, {self.place(loops, 8)}, group=8, stride=16)",
            f"V.vscatter({value}, {self.place(loops)}, V.vmuls(ramp, T.uint32(2), full), {self.mask(loops)})",
            f'S.mem_bar("{self.pick("VST_VLD", "VST_VLD", "VLD_VST", "VST_VST", "VV_ALL", "VST_LD", "SV_ALL")}")',
        )

    def condition(self, loops):
        tests = [f"{loop} {test}" for loop in loops for test in ("== 0", "> 0", "== 2", "% 2 == 1", "< 2")]
        return self.pick(*tests, *(() if self.static else ("n > 100", "ix[1] > 1", f"ix[{self.pick(0, *loops)}] > 2")))

    def block(self, loops, values, depth):
        indent, values = "    " * depth, list(values)
        for _ in range(self.random.randint(*((2, 5) if depth == 1 else (1, 3)))):
            draw = self.random.random()
            if draw < 0.45 / depth and len(loops) < 3:
                bounds = ["2", "3", "4", "1, 4", *loops, *(() if self.static else ("n % 3", "ix[0] % 4", "n % 5"))]
                loop = self.name("i")
                yield f"{indent}for {loop} in T.serial({self.pick(*bounds)}):"
                yield from self.block([*loops, loop], values, depth + 1)
            elif draw > 0.8 and depth < 5 and (loops or not self.static):
                yield f"{indent}if {self.condition(loops)}:"
                yield from self.block(loops, values, depth + 1)
                if self.random.random() < 0.4:
                    yield f"{indent}else:"
                    yield from self.block(loops, values, depth + 1)
            else:
                yield indent + self.statement(loops, values)
        if depth == 1:
            yield f"{indent}V.vstore(V.vmax(a, b), {self.place([])})"
