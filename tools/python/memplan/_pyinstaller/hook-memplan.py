"""Collects the executable, the libraries, and the modules that are imported on first use."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

datas = collect_data_files("memplan", include_py_files=True, subdir="_bundle")
hiddenimports = collect_submodules("memplan", lambda name: "_pyinstaller" not in name)
