from pathlib import Path

import pytest

from fabricmgr.domain.ibnetdiscover import read_ibnetdiscover
from tests.consumers.programs import ibnetdiscover

pytestmark = pytest.mark.consumers

HERE = Path(__file__).parent


@pytest.mark.parametrize("options", [[], ["--grouping"], ["--full"]], ids=str)
def test_the_real_programs_output_reads_as_the_captured_sample_does(tmp_path, options):
    captured = (HERE.parent / "domain" / "samples" / "ibnetdiscover.txt").read_text()
    assert read_ibnetdiscover(ibnetdiscover(HERE / "rails.net", tmp_path, *options)) == read_ibnetdiscover(captured)
