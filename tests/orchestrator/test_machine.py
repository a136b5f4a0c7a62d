import platform
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from orchestrator.common.machine import free_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is asked to give it back")
def test_what_an_ended_thread_has_freed_goes_back_to_the_system():
    def fill():
        blocks = [b"x" * (2**16 + n) for n in range(2000)]  # 133 MB
        return blocks[::50]  # what stays keeps the heap from shrinking at its end

    free_memory()
    with ThreadPoolExecutor(1) as thread:
        kept = thread.submit(fill).result()
    before = psutil.Process().memory_info().rss
    free_memory()
    assert before - psutil.Process().memory_info().rss > 100e6
    assert kept[1] == b"x" * (2**16 + 50)
