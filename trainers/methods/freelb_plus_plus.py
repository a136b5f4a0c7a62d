from collections.abc import Mapping
from typing import Any

from pydantic import Field

from trainers.methods.ascent import ASCENT_SPACE
from trainers.methods.base import Space, log_range
from trainers.methods.freelb import FreeLB


class FreeLBPlusPlus(FreeLB):
    """FreeLB++: FreeLB with many steps and no radius.

    Li et al., "Searching for an Effective Defender: Benchmarking Defense against Adversarial Word
    Substitution", EMNLP 2021.

    Rule and departures: FreeLB's.

    Defaults: K = 30 and m = 0.05, from third parties' configurations, which use α = 0.03, and
    K = 10 on IMDB. Our α is `auto`, and climbs twice as high as FreeLB's.
    """

    name = "freelb++"
    auto_share = 0.4

    steps: int = Field(default=30, ge=1, description="K.")

    @classmethod
    def search_space(cls, fixed: Mapping[str, Any] | None = None) -> Space:
        return ASCENT_SPACE | {"step_size": log_range(3e-4, 0.1)}
