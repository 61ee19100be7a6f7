import os
import platform
import subprocess
import sys

import pytest

# The product of x and its transpose is a temporary of 95 MiB, which is too large for a thread's own heap.
COUNT_PAGE_FAULTS = """
import resource, sys, jax
from hlt.runtime import caches

if sys.argv[1] == "True":
    caches.share_one_heap()
caches.keep_freed_memory()
program, x = jax.jit(lambda x: jax.numpy.tanh(jax.numpy.tanh(x @ x.T) @ x).sum()), jax.numpy.ones((5000, 64))
faults = []
for _ in range(6):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    program(x).block_until_ready()
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(min(faults))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc" or os.cpu_count() > 8, reason="needs glibc, few cores")
def test_with_one_heap_a_program_reuses_its_temporaries():
    apart, shared = (
        int(subprocess.check_output([sys.executable, "-c", COUNT_PAGE_FAULTS, str(share)]))
        for share in (False, True)
    )
    assert shared * 4 <= apart  # Both can be 0, where XLA keeps the memory by itself.
