import polars as pl
import pytest

from medarbor.errors import MedarborError
from medarbor.terminology.drugs.drug_map import DrugMap
from medarbor.terminology.drugs.map_files import read_drug_map
from tests.terminology.support import listed_classes


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "map.csv").write_text(text, encoding="utf-8")
        return read_drug_map(tmp_path / "map.csv")

    return read


def test_gamenet_layout_gives_every_class_of_a_drug(read):
    found = read(
        "YEAR,MONTH,NDC,RXCUI,ATC4\n2014,1,00904404073,318272,B01AC\n2014,1,00904404073,318272,N02BA\n"
        "2014,2,00904404073,318272,B01AC\n2014,1,00002143361,1551300,A10BJ\n"
    )
    assert (
        listed_classes(found, ndc="00904404073") == listed_classes(found, rxnorm="318272") == ("B01A", "N02B")
    )
    assert listed_classes(found, rxnorm="1551300.0") == ("A10B",)
    assert listed_classes(found, ndc="99999999999") == listed_classes(found) == ()


def test_ndc_map_layout_with_hyphens_and_na(read, caplog):
    found = read(
        '"ndc","rxcui","in_name","atc5","atc4","atc4_name"\n"0002-1433-61",1,"a","A10BJ05","A10BJ","x"\n'
        '"12345-678-90",2,"b",NA,"C07AB","y"\n"12345-6789-1",3,"c","C03CA01",NA,NA\n"11111-1111-1",NA,NA,NA,NA,NA\n'
    )
    ndcs = ["00002143361", "12345067890", "12345678901", "0002-1433-61", "11111111101"]
    assert [listed_classes(found, ndc=ndc) for ndc in ndcs] == [
        ("A10B",),
        ("C07A",),
        ("C03C",),
        ("A10B",),
        (),
    ]
    assert not caplog.records


def test_a_product_ndc_covers_its_packages(read):
    found = read("PRODUCTNDC\tATC\n0002-1433\tA10BJ05\n")
    assert listed_classes(found, ndc="00002143380") == ("A10B",)
    assert listed_classes(found, ndc="00002143480") == ()


def test_zero_means_none(read):
    found = read("gsn,atc,ndc\n000015,C01AA05,0\n0,B01AC06,00904404073\n")
    assert listed_classes(found, ndc="0") == listed_classes(found, ndc="00000000000", gsn="0") == ()
    assert listed_classes(found, ndc="0", gsn="000015") == ("C01A",)


def test_several_gsns_and_the_order_of_keys(read):
    found = read("gsn,atc,ndc,drug\n000015,C01AA05,00002143361,Local Mix\n16,B01A; N02BA01,,\n17,A02BC,,\n")
    assert listed_classes(found, gsn="999999 000016 000017 ") == ("A02B", "B01A", "N02B")
    assert listed_classes(found, ndc="00002143361", gsn="17") == ("C01A",)
    assert listed_classes(found, gsn="17", name="Local Mix") == ("A02B",)
    assert listed_classes(found, gsn="99", name=" local  MIX") == ("C01A",)


def test_a_table_as_a_spreadsheet_saves_it(read, caplog):
    clean = read("ndc,atc\n00002143361,A10BJ\n00904404073,B01AC\n01234567890,C07AB\n")
    saved = read(
        "\ufeffOur drugs;\n;\n NDC ;ATC Code\n2143361; a10bj\n;\n904404073.0;B01AC\n1234567890;C07AB\n"
    )
    assert saved.to_frame().equals(clean.to_frame())
    assert "3 NDCs have lost their leading zeros" in caplog.text
    assert listed_classes(clean, ndc="2143361") == ("A10B",)


def test_rows_left_out_are_counted(read, caplog):
    found = read("ndc,atc\n00002143361,A10\n00002143362,Z99ZZ\nunknown,A10B\n00002143363,A10B\n")
    assert found.to_frame().rows() == [("ndc", "00002143363", "A10B", "", "")]
    assert "2 rows are left out" in caplog.text
    assert "1 malformed ndc" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ndc,class\n00002143361,A10B\n", "needs a column named atc.*ndc, class"),
        ("id,atc\n1,A10B\n", "one named ndc, gsn"),
        ("", "needs a column"),
        ("ndc,atc\n", "no row with both"),
        ("ndc,atc\n00002143361,Insulins\n", "no row with both"),
        ("ndc,atc\n2.4987E+10,C01AA05\n", "spreadsheet has rounded"),
        ("ndc,atc\n1234567890,C01AA05\n", "10 digits and no hyphens"),
        ("ndc,atc\n0002143361,A10BJ\n12345678901,C01AA\n", "10 digits and no hyphens"),
    ],
)
def test_bad_tables_are_named(read, text, message):
    with pytest.raises(MedarborError, match=f"map.csv.*{message}"):
        read(text)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(MedarborError, match="absent"):
        read_drug_map(tmp_path / "absent.csv")


def test_it_survives_a_frame(read, tmp_path):
    read("ndc,rxcui,atc\n00002143361,7,A10BJ\n").to_frame().write_parquet(tmp_path / "map.parquet")
    again = DrugMap.from_frame(pl.read_parquet(tmp_path / "map.parquet"))
    assert listed_classes(again, ndc="00002143361") == listed_classes(again, rxnorm="7") == ("A10B",)
    with pytest.raises(MedarborError, match="saved drug map"):
        DrugMap.from_frame(pl.DataFrame({"x": [1]}))


def test_the_published_gsn_table(shared):
    found = read_drug_map(shared / "terminology" / "gsn_atc_ndc_mapping.csv.gz")
    assert listed_classes(found, gsn="000015") == listed_classes(found, ndc="24987026010") == ("C01A",)
    orders = pl.read_csv(shared / "samples" / "mimic3-demo" / "PRESCRIPTIONS.csv.gz", infer_schema=False)
    codes = orders.filter(pl.col("drug_type") != "BASE").select("ndc", "gsn").rows()
    assert sum(bool(listed_classes(found, ndc=ndc, gsn=gsn)) for ndc, gsn in codes) > 0.95 * len(codes)
