"""Stands in for `python -m ziglang` under wine, and has Linux's Zig do the work.

Windows's Zig locks the files of its cache with a call that wine 8 lacks.
"""

import ctypes
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

unix_name = ctypes.cdll.kernel32.wine_get_unix_file_name
unix_name.argtypes, unix_name.restype = [ctypes.c_wchar_p], ctypes.c_char_p


def translated(argument):
    flag, path = re.fullmatch(r"(-[IL]|)(.*)", argument).groups()
    return flag + unix_name(path).decode() if "\\" in path else argument


here = unix_name(os.getcwd()).decode()
command = shlex.join([os.environ["LINUX_ZIG"], *map(translated, sys.argv[1:])])
script = f"cd {shlex.quote(here)} || exit; {command} >zig.log 2>&1; echo $? >rc; mv rc zig.status"
Path("zig.sh").write_bytes(script.encode())
subprocess.run(["start.exe", "/unix", "/bin/sh", f"{here}/zig.sh"], check=True)  # it cannot wait
deadline = time.monotonic() + 1200
while not Path("zig.status").exists() and time.monotonic() < deadline:
    time.sleep(0.5)
print(Path("zig.log").read_text())
sys.exit(int(Path("zig.status").read_text()))
