import os
import subprocess
import sys

import pytest


@pytest.fixture
def in_a_new_process(request):
    """Runs a script with numba's settings, which it reads once. `own` holds the names of the test's own file."""

    def run(script, **settings):
        opening = "import runpy, sys, torch\nown = runpy.run_path(sys.argv[1])\n"
        subprocess.run([sys.executable, "-c", opening + script, request.path], env=os.environ | settings, check=True)

    return run
