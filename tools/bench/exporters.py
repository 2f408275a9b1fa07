"""Real language models, exported on first use as their users export them."""

from pathlib import Path

from harness import ROOT, SCRATCH, measure

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _export(name: str, *arguments: str) -> Path:
    """The last argument is the flag that takes the folder."""
    folder, exporters = SCRATCH / name, ROOT / "build/exporters"
    if not folder.exists():
        measure(ROOT / "dev", "exporters")
        # A package from PyPI would load the system's older one before PyTorch is imported.
        preloaded = f"LD_PRELOAD={exporters}/lib/libstdc++.so.6"
        python, partial = exporters / "bin/python", folder.with_suffix(".partial")
        measure("/usr/bin/env", "-C", SCRATCH, preloaded, python, "-Pm", *arguments, partial)
        partial.rename(folder)
    return folder


def smollm2_from_genai() -> Path:
    """In 4 bits."""
    flags = f"-m {SMOLLM2} -p int4 -e cpu --extra_options hf_token=false -o".split()
    return _export("smollm2-genai", "onnxruntime_genai.models.builder", *flags)
