"""One drug order's ATC codes, from the user's table, the built-in one or the source; or why it has none."""

from typing import NamedTuple

from medarbor.terminology.drugs.classes import IS_DILUENT, SAYS_NOT_GIVEN, UNKNOWN_NAME, Drug, classify
from medarbor.terminology.drugs.drug_map import KEYS, DrugMap, Listing
from medarbor.terminology.drugs.ingredients import ingredient_code
from medarbor.terminology.drugs.table import ndc_product

PRODUCT_CODES = ("ndc", "gsn", "rxnorm")
UNMAPPED = "a drug with no ATC class"
NOT_GIVEN = "a drug whose name says that it was not given"
EXCLUDED = "a drug that the drug map leaves out"
_REASONS = {IS_DILUENT: IS_DILUENT, SAYS_NOT_GIVEN: NOT_GIVEN}


class Order(NamedTuple):
    """All that a source says of a drug. `atc` has its own codes, separated by spaces."""

    names: tuple[str, ...] = ()
    route: str | None = None
    ndc: str | None = None
    gsn: str | None = None
    rxnorm: str | None = None
    atc: str | None = None

    @property
    def label(self) -> str:
        """What to call the drug in a list."""
        codes = {"NDC": self.ndc, "GSN": self.gsn, "RXNORM": self.rxnorm}
        labels = [*self.names, *(f"{kind} {code}" for kind, code in codes.items() if code), self.atc or ""]
        return labels[0]


class Choice(NamedTuple):
    codes: tuple[str, ...]
    reason: str | None  # why it is left out, if it has no codes
    rule: str
    name: str | None = None  # the order's name that decided
    key: str | None = None  # or the kind of product code that did


class _Product(NamedTuple):
    """The drug behind a product code."""

    key: str
    named: str  # who names it, and how
    drug: Drug
    links: tuple[str, ...] = ()  # ATC codes that serve only if the name is unknown


def choose_drug(order: Order, drug_map: DrugMap | None, level: str | None = None) -> Choice:
    """The order's classes, or with the level "ingredient" its codes within them."""
    drugs = [(name, classify(name, order.route)) for name in order.names]
    listed: list[tuple[str | None, Listing]] = []
    if drug_map is not None:
        # A product code tells which drug it is, and cannot undo a name's "on hold".
        if all(drug.rule != SAYS_NOT_GIVEN for _, drug in drugs):
            by_code = drug_map.listings(order.route, ndc=order.ndc, gsn=order.gsn, rxnorm=order.rxnorm)
            listed += [(None, one) for one in by_code]
        listed += [(name, one) for name in order.names for one in drug_map.listings(order.route, name=name)]
    products = [
        _Product(one.kind, f"RxNorm calls it {name}", classify(name, order.route), one.codes)
        for _, one in listed
        for name in one.names
    ]
    for fda in filter(None, map(ndc_product, [] if drugs else KEYS["ndc"](order.ndc or ""))):
        products.append(
            _Product("ndc", f"the FDA calls it {fda.name}", classify(fda.name, order.route or fda.route))
        )
    choice = _own(listed) or _built_in(drugs) or _product(products) or _from_source(order, drugs, products)
    if level != "ingredient":
        return choice._replace(codes=tuple(sorted({code[:4] for code in choice.codes})))
    known = [drug for drug in (*dict(drugs).values(), *(one.drug for one in products)) if drug.ingredients]
    codes = set()
    for code in choice.codes:
        fitting = [drug for drug in known if drug.atc == code[:4]] or known
        codes.add(ingredient_code(code, fitting[0].ingredients if fitting else frozenset()))
    # A source may list a drug's class beside its own code.
    codes -= {code[:length] for code in codes for length in (4, 5) if len(code) > length}
    return choice._replace(codes=tuple(sorted(codes)))


def _own(listed: list[tuple[str | None, Listing]]) -> Choice | None:
    for name, one in listed:
        if not one.names:
            reason = EXCLUDED if one.excluded else None
            return Choice(one.codes, reason, f"your table, by {one.kind}", name, None if name else one.kind)
    return None


def _built_in(drugs: list[tuple[str, Drug]]) -> Choice | None:
    for name, drug in sorted(drugs, key=lambda named: named[1].rule != SAYS_NOT_GIVEN):
        if drug.atc or drug.rule in _REASONS:
            return Choice((drug.atc,) if drug.atc else (), _REASONS.get(drug.rule), drug.rule, name)
    return None


def _product(products: list[_Product]) -> Choice | None:
    for key, named, drug, links in products:
        if drug.atc or drug.rule == IS_DILUENT:
            codes = (drug.atc,) if drug.atc else ()
            return Choice(codes, _REASONS.get(drug.rule), f"{named}: {drug.rule}", key=key)
        if links and not drug.ingredients:
            return Choice(links, None, f"{named}: RxNorm's link to ATC", key=key)
    return None


def _from_source(order: Order, drugs: list[tuple[str, Drug]], products: list[_Product]) -> Choice:
    if codes := tuple(code for code in (order.atc or "").split() if len(code) >= 4):
        return Choice(codes, None, "the source's own class")
    rules = sorted((drug.rule for _, drug in drugs), key=lambda rule: rule == UNKNOWN_NAME)
    rules += [f"{one.named}: {one.drug.rule}" for one in products]
    return Choice((), UNMAPPED, rules[0] if rules else "a code with no name")
