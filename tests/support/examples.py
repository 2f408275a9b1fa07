"""Runs the example programs."""

import subprocess

from support.workspace import ROOT

MODELS = ROOT / "models"


def check_examples(ws, folder):
    def run(name, *arguments):
        command = [folder / f"example_{name}", *arguments]
        return subprocess.check_output(command, text=True, cwd=ws.folder)

    flags = "--profile n=1..16 --profile n=1..256 --allow inplace,reorder".split()
    for name in ("squares", "cubes"):
        ws.cli("plan", MODELS / f"{name}.onnx", *flags, "-o", name)
    ws.cli("plan", MODELS / "residual_cnn.onnx", "--dim", "batch=1..4", "-o", "cnn")
    assert run("first_tensor", "cnn").startswith("32768 bytes")
    assert "of 67108864 bytes held" in run("pools")
    assert "8000 requests, 0 wrong" in run("engine_server", "squares", "cubes")


def check_server_example(ws, folder, models=MODELS):
    arguments = []
    for name, dims in ("transformer_encoder", "batch=1,seq=1..64"), ("residual_cnn", "batch=1..4"):
        arguments += [models / f"{name}.onnx", ws.folder / name]
        ws.cli("plan", arguments[-2], "--dim", dims, "--allow", "all", "-o", arguments[-1])
    printed = subprocess.check_output([folder / "example_server", *arguments], text=True)
    assert "1600 requests, 0 wrong" in printed
