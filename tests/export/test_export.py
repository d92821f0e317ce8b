"""Exported folders are built with make, and called from C."""

import json
import pickle
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exported import ARM_GCC, CLANG, GCC, Exported, Refused, Toolchain
from support.small_models import check_dense, dense, parse, summing, weights

import tenfuse
from tenfuse.cli import main
from tenfuse.system.target import host_target, least_target, runnable_targets

needs_x86 = pytest.mark.skipif("x86-64" not in runnable_targets(), reason="needs an x86 host")
BAD_VALUE, TOO_SMALL, UNSUPPORTED_SHAPE, UNSUPPORTED_CPU = 3, 4, 5, 6


@pytest.fixture(scope="module")
def model():
    return tenfuse.compile(dense())


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    model.export_c(folder := tmp_path_factory.mktemp("a folder $(x)") / "new" / "model")
    return folder


def symbols(library, *flags):
    lines = subprocess.check_output(["nm", "-P", *flags, library], text=True).splitlines()
    return {line.split()[0] for line in lines if not line.endswith(":")}


def test_sizes_stay_free_and_a_broken_assumption_finds_the_general_variant(model, folder):
    exported = Exported(folder, model)
    for n, biases in ((1, 1), (3, 3), (301, 301), (3, 1)):
        check_dense(exported.run, n, biases)


def test_make_check_passes_and_can_fail(folder, tmp_path):
    assert "a call takes" in GCC.make(folder, "check", "ARGS=-n 3")
    stored, check = (folder / "generated" / x for x in ("check.bin", "objects/check"))
    data = stored.read_bytes()
    for changed, words in (
        (data[:-4] + np.float32(1e3).tobytes(), "FAILED"),
        (data[:-4] + np.float32("nan").tobytes(), "FAILED"),
        (data[:-1], "cut short"),
    ):
        (tmp_path / "changed").write_bytes(changed)
        done = subprocess.run([check, tmp_path / "changed"], capture_output=True, text=True)
        assert done.returncode == 1
        assert words in done.stdout + done.stderr


@pytest.mark.parametrize("threads", [1, pytest.param(0, marks=pytest.mark.slow)])
def test_two_models_in_one_program_that_makes_every_mistake(model, tmp_path, threads):
    models = {"dense": model, "other": tenfuse.compile(dense(2 * weights()))}
    for name, each in models.items():
        each.export_c(tmp_path / name, name)
    toolchain = Toolchain("cc", words=(f"THREADS={threads}",))
    user = toolchain.link(Path(__file__).with_name("user.c"), *(tmp_path / x for x in models))
    done = subprocess.run(user, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr

    library = tmp_path / "dense" / "libdense.a"
    assert all(x.startswith("dense_") for x in symbols(library, "-g", "--defined-only"))
    needed = symbols(library, "-u")
    assert not [x for x in needed if "alloc" in x or x in ("mmap", "abort", "exit")]
    assert any(x.startswith("pthread") for x in needed) == bool(threads)


def test_names_stay_text(tmp_path):
    names = ['*/ "x" \\', "a\n#error\n%s%n??/", "$(shell false) @name@ é", "a.b", "a/b", "int"]
    source = parse("""g (float[n] v0, int64[1] v1) => (float[1] v2, float[n] v3, float[n] v4,
        bool[n] v5) { v2 = Gather(v0, v1) v3 = Neg(v0) v4 = Abs(v0) v5 = Less(v0, v4) }""")
    graph = source.graph
    for port in (*graph.input, *graph.output):
        port.name = names[int(port.name[1])]
        if (dim := port.type.tensor_type.shape.dim[0]).dim_param:
            dim.dim_param = names[0] + names[1]
    for node in graph.node:
        node.name = node.op_type + "".join(names[:3])
        for side in (node.input, node.output):
            side[:] = [names[int(x[1])] for x in side]
    model = tenfuse.compile(source)
    model.export_c(tmp_path)
    exported, x = Exported(tmp_path, model), np.float32([1, -2])
    assert_array_equal(exported.run({names[0]: x, names[1]: [1]})["a/b"], [1, 2])
    errors = []
    for each, kind in ((exported, Refused), (model, tenfuse.InputError)):
        with pytest.raises(kind) as raised:
            each.run({names[0]: x, names[1]: [2]})
        errors.append(raised.value.args[-1])
    assert errors[0] == errors[1]
    assert f"{names[2]} differs by 0" in GCC.make(tmp_path, "check")
    assert "MODEL_OUTPUT_a_b_2," in (tmp_path / "model.h").read_text()


def test_a_failed_export_leaves_the_folder_as_it_was(model, tmp_path, monkeypatch):
    def contents():
        return {x: x.is_file() and x.read_bytes() for x in tmp_path.rglob("*")}

    model.export_c(tmp_path)
    for name in ("main.c", "model.h"):
        with open(tmp_path / name, "a") as file:
            file.write("/* mine */")
    before, rename = contents(), Path.rename
    for step in range(6):
        steps = iter(range(99))

        def failing(*paths, step=step, steps=steps):
            if next(steps) == step:
                raise OSError(28, "No space left on device")
            return rename(*paths)

        with monkeypatch.context() as patch, pytest.raises(tenfuse.ResourceError, match="No space"):
            patch.setattr(Path, "rename", failing)
            model.export_c(tmp_path if step else tmp_path / "new" / "folder")
        assert contents() == before
    with pytest.raises(tenfuse.InputError, match="is in the way"):
        model.export_c(tmp_path, "another")
    with pytest.raises(tenfuse.ResourceError, match="cannot write"):
        model.export_c(tmp_path / "main.c")
    assert contents() == before
    model.export_c(tmp_path)
    assert [x.name for x, data in contents().items() if data != before[x]] == ["model.h"]
    (tmp_path / "Makefile").write_text("mine:")
    with pytest.raises(tenfuse.InputError, match="Makefile is in the way"):
        model.export_c(tmp_path)


def test_what_cannot_be_exported_says_why(model, tmp_path):
    for name in ("", "9lives", "a b", "../x", "a__b", "a_", "é", "a\n", "tf", None):
        with pytest.raises(tenfuse.InputError, match="name"):
            model.export_c(tmp_path / "x", name)
    with pytest.raises(tenfuse.InputError, match="to a path"):
        model.export_c(None)
    with pytest.raises(tenfuse.UnsupportedError, match="holds no C"):
        pickle.loads(pickle.dumps(model)).export_c(tmp_path / "x")
    with pytest.raises(tenfuse.InputError, match=r"'axes'.* constants="):
        tenfuse.compile(summing()).export_c(tmp_path / "x")
    assert not list(tmp_path.iterdir())


def test_the_command_gives_the_same_from_the_cache(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("TENFUSE_VERIFY")
    source, inputs = tmp_path / "dense.onnx", tmp_path / "inputs.npz"
    source.write_bytes(dense().SerializeToString())
    np.savez(inputs, x=weights(3, 8), bias=weights(3, 1), pick=[2])
    written = []
    for folder in (tmp_path / "cold", tmp_path / "warm"):
        flags = [
            "--output",
            folder,
            "--name",
            "net",
            "--cpu",
            "native",
            "--input",
            inputs,
            "--json",
        ]
        assert main(["export", *map(str, (source, *flags))]) == 0
        without_matrix_unit = least_target(host_target(), set()).name
        assert json.loads(capsys.readouterr().out)["cpu"] == [without_matrix_unit]
        written.append({x.name: x.read_bytes() for x in folder.rglob("*") if x.is_file()})
        monkeypatch.setattr("tenfuse.pipeline.compile_graph", None)
    assert written[0] == written[1]
    assert written[0]["check.bin"].endswith((weights(3, 8) @ weights())[2].tobytes())
    assert main(["export", str(source), "--output", str(folder), "--name", "a-b"]) == 2


@pytest.mark.slow
def test_without_its_general_variant_a_call_has_a_status_of_its_own(model, tmp_path):
    build = model._first.best
    with pytest.raises(Refused) as raised:
        check_dense(Exported.of(build.artifact, build.cpu, tmp_path, CLANG).run, biases=1)
    assert raised.value.args[0] == UNSUPPORTED_SHAPE


@pytest.mark.slow
def test_a_model_that_takes_no_made_up_input_is_checked_for_refusing_it(tmp_path):
    source = parse(
        "g (float[3] x, int64[1] i) => (float[1] y) { j = Sub(i, far) y = Gather(x, j) }",
        far=np.int64([100]),
    )
    tenfuse.compile(source).export_c(tmp_path)
    assert "is refused" in GCC.make(tmp_path, "check")


@pytest.mark.slow
@pytest.mark.parametrize("most", [500, None])
def test_a_size_that_depends_on_values_is_known_ahead_only_by_its_maximum(tmp_path, most):
    source = parse("""g (float[n] x) => (int64[1, found] places, float[n] y) {
        places = NonZero(x) y = Neg(x) }""")
    shapes = most and {"places": (1, tenfuse.Dim("found", max=most))}
    model = tenfuse.compile(source, shapes=shapes)
    model.export_c(tmp_path)
    assert "places is equal" in GCC.make(tmp_path, "check")
    exported = Exported(tmp_path, model)
    for x in map(np.float32, ([0, 0], [0, 1, 0, 2], [1] * 500) if most else ()):
        outputs = exported.run({"x": x})
        assert_array_equal(outputs["places"], np.nonzero(x))
        assert_array_equal(outputs["y"], -x)
    with pytest.raises(Refused) as raised:
        exported.run({"x": np.ones(501)})
    assert raised.value.args[0] == (BAD_VALUE if most else TOO_SMALL)


@pytest.mark.slow
@needs_x86
def test_one_folder_serves_every_processor_and_refuses_other_flags(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("CC", "gcc")  # which cannot build for Arm
        cpus = ["armv8-a", "x86-64-v3", "x86-64-v4", "armv8.2-a+dotprod"]
        model = tenfuse.compile(dense(), shapes={"x": (3, 8), "bias": (3, 1)}, cpu=cpus)
        model.export_c(tmp_path)
    check_dense(Exported(tmp_path, model).run)
    check_dense(Exported(tmp_path, model, Toolchain("cc", "qemu-x86_64 -cpu Haswell")).run)
    with pytest.raises(Refused, match="this processor lacks") as raised:
        check_dense(Exported(tmp_path, model, Toolchain("cc", "qemu-x86_64 -cpu Nehalem")).run)
    assert raised.value.args[0] == UNSUPPORTED_CPU
    for emulated in ("max", "cortex-a53"):
        ARM_GCC.make(tmp_path, "check", f"RUN=qemu-aarch64 -cpu {emulated}")
    wider = "CFLAGS=-mavx512f -mavx512bw -mavx512dq -mavx512vl"
    assert "are for x86-64-v3" in GCC.make(tmp_path, wider, succeeds=False)
    assert "-ffast-math" in GCC.make(tmp_path, "CFLAGS=-Ofast", succeeds=False)


@pytest.mark.slow
@needs_x86
def test_a_model_for_another_family_alone_needs_no_cross_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    tenfuse.compile(dense(), cpu="armv8-a").export_c(tmp_path)
    assert "exported for armv8-a" in GCC.make(tmp_path, succeeds=False)
    assert "passed" in ARM_GCC.make(tmp_path, "check", "THREADS=0")
