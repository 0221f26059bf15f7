import pytest

from medarbor.terminology.drugs.table import ndc_product
from tests.terminology.support import drug_classes


@pytest.mark.parametrize(("ndc", "atc"), [("00002751001", "A10A"), ("000560172", "B01A")])
def test_a_package_or_product_has_its_drug(ndc, atc):
    assert drug_classes(*ndc_product(ndc)) == (atc,)


def test_an_unlisted_code_has_none():
    assert ndc_product("99999000101") is None
