"""Real language models, exported on first use as their users export them."""

from pathlib import Path

from harness import ROOT, SCRATCH, measure

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _export(name: str, arguments: str, package: str = "") -> Path:
    """The folder comes after the arguments. Exporters need different releases of transformers, so
    one that names its package gets an environment on top of the shared one."""
    folder, exporters = SCRATCH / name, ROOT / "build/exporters"
    if not folder.exists():
        measure(ROOT / "dev", "exporters")
        python, partial = exporters / "bin/python", folder.with_suffix(".partial")
        if package:
            measure(python, "-m", "venv", "--system-site-packages", SCRATCH / package)
            python = SCRATCH / package / "bin/python"
            measure(python, "-m", "pip", "install", "--quiet", package)
        # A package from PyPI would load the system's older one before PyTorch is imported.
        preloaded = f"LD_PRELOAD={exporters}/lib/libstdc++.so.6"
        measure(
            "/usr/bin/env", "-C", SCRATCH, preloaded, python, "-Pm", *arguments.split(), partial
        )
        partial.rename(folder)
    return folder


def smollm2_from_genai() -> Path:
    """In 4 bits."""
    flags = f"-m {SMOLLM2} -p int4 -e cpu --extra_options hf_token=false -o"
    return _export("smollm2-genai", f"onnxruntime_genai.models.builder {flags}")


def smollm2_from_optimum() -> Path:
    flags = f"export onnx -m {SMOLLM2} --task text-generation-with-past"
    return _export("smollm2-optimum", f"optimum.commands.optimum_cli {flags}", "optimum-onnx")
