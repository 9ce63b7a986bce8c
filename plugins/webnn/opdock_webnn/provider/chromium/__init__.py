"""Other ways to say what Chromium refuses, gets wrong or crashes on. Every export takes them.

They were found with Chromium 153 on a CPU, where its back end is LiteRT. All are right on any WebNN.
"""

from opdock_webnn.provider.chromium import arithmetic, indexing, large, spatial  # noqa: F401 - they declare rewrites
from opdock_webnn.provider.chromium.rewriting import ChromiumTranslator

__all__ = ["ChromiumTranslator"]
