"""Collects the executable, the libraries, and the modules that are imported on first use."""

from PyInstaller.utils.hooks import collect_dynamic_libs, collect_submodules, get_package_paths

datas = [(f"{get_package_paths('memplan')[1]}/_bundle", "memplan/_bundle")]
# The compiler opens this one, which the onnxruntime module itself does not.
binaries = collect_dynamic_libs("onnxruntime", search_patterns=["libonnxruntime.so*"])
hiddenimports = collect_submodules("memplan", lambda name: "_pyinstaller" not in name)
