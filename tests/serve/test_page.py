"""The page in a real browser, against a real server on loopback."""

import json
import re
import shutil
from contextlib import contextmanager
from importlib.resources import files

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

from medarbor.serve.access import Access
from medarbor.terminology import build_ontology
from medarbor.terminology.sources import billable_names
from tests.serve.support import TOKEN, app_of, listening, predictor, whole_record
from tests.support import small_events

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def address():
    with listening(app_of("medication", "diagnosis", "outcome", "onset", "spans")) as address:
        yield address


@contextmanager
def opened(page, address):
    """It fails on a script's error, on a breach of the content policy, and on a request to elsewhere."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "console": lambda line: "Content Security" in line.text and faults.append(line.text),
        "request": lambda request: request.url.startswith(address) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        page.on(event, watcher)
    page.goto(address)
    yield page
    for event, watcher in watchers.items():
        page.remove_listener(event, watcher)
    page.unroute_all(behavior="ignoreErrors")
    assert faults == []


@pytest.fixture(scope="module")
def tab(browser):
    """The page keeps nothing from one load to the next, and a new tab takes a second."""
    with browser.new_page(viewport={"width": 1280, "height": 800}) as tab:
        yield tab


@pytest.fixture
def page(tab, address):
    with opened(tab, address) as page:
        settle(page)
        yield page


def settle(page):
    expect(page.locator("#answer")).to_have_attribute("aria-busy", "false")


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def use(page, title):
    page.get_by_role("navigation").get_by_role("button", name=title).click()
    expect(page.locator("#results-title")).to_contain_text(title.lower())
    settle(page)


def load(page, name, text, works=True):
    page.set_input_files("#file", {"name": name, "mimeType": "text/plain", "buffer": text.encode()})
    if works:
        expect(page.locator("#origin")).to_contain_text(name)
        settle(page)


def load_visits(page, *visits):
    """Each visit is its time and its codes, which are ICD-9 diagnoses in order."""
    visits = [
        {
            "time": time,
            "codes": [{"system": "ICD9CM", "code": it, "position": i} for i, it in enumerate(codes, 1)],
        }
        for time, *codes in visits
    ]
    load(page, "patient.json", json.dumps({"visits": visits}))


def add(page, query):
    page.locator(".search input").last.fill(query)
    page.keyboard.press("Enter")


@contextmanager
def sending(page):
    """The last request for predictions that is made meanwhile."""
    bodies, sent = [], {}
    page.on("request", lambda request: request.url.endswith("/predict") and bodies.append(request))
    with page.expect_request("**/predict"):
        yield sent
    settle(page)
    sent |= bodies[-1].post_data_json


def test_a_patient_is_built_by_keyboard_and_loaded_from_a_file(page):
    expect(page.locator(".visit")).to_have_count(3)
    expect(page.locator(".reasons .points").first).to_be_visible()
    press(page, "Clear")
    expect(page.locator("#empty")).to_contain_text("Add a code")
    page.keyboard.type("hypertension")
    with page.expect_response("**/predict") as asked:
        page.keyboard.press("Enter")
    expect(page.locator(".chip")).to_contain_text(["401."])
    expect(page.locator(".prediction .name").first).to_have_text(asked.value.json()["predictions"][0]["name"])
    expect(page.locator(".reasons")).to_contain_text("hypertension")

    use(page, "Next diagnoses")
    load(page, "events.csv", small_events().write_csv())
    page.get_by_label("Patient in the file").fill("P00003")
    page.keyboard.press("Enter")
    events = small_events().filter(patient_id="P00003")
    expect(page.locator(".chip")).to_have_count(events.height)
    expected = predictor("diagnosis").predict(events, top=10)
    expect(page.locator(".prediction .name")).to_have_text(expected["name"].to_list())
    expect(page.locator(".prediction .score").first).to_have_text(f"{expected['score'][0]:.0%}")


def test_the_next_diagnosis_becomes_principal_and_the_order_can_be_changed(page):
    def order(sent):
        return {code["code"]: code["position"] for code in sent["visits"][0]["codes"]}

    load_visits(page, ("2024-01-01", "4019", "4280", "25000"))
    expect(page.locator(".position")).to_have_text(["principal", "2", "3"])
    with sending(page) as sent:
        press(page, "Remove Unspecified essential hypertension")
    assert order(sent) == {"4280": 1, "25000": 2}
    with sending(page) as sent:
        press(page, "Move Diabetes")
    assert order(sent) == {"25000": 1, "4280": 2}
    expect(page.locator(".chip")).to_contain_text([re.compile("principal.*250.00"), re.compile("2.*428.0")])


def test_a_search_finds_what_was_meant_and_asks_for_a_route(page):
    press(page, "Clear")
    for query, code in (
        ("insulin", "A10A"),
        ("heart attack", "410."),
        ("warfarin", "B01A"),
        ("metoprolol 25 mg", "C07A"),
    ):
        add(page, query)
        expect(page.locator(".chip", has_text=code)).to_have_count(1)
    add(page, "hydrocortisone")
    page.get_by_role("group", name="How is hydrocortisone given?").get_by_role(
        "button", name="topical"
    ).click()
    expect(page.locator(".chip", has_text="D07A")).to_have_count(1)
    expect(page.locator(".chip")).to_have_count(5)


def test_every_everyday_word_stands_for_codes_that_exist():
    text = files("medarbor.serve").joinpath("page/words.js").read_text()
    starts = re.findall(r"\b(9|10|P9|ATC):(\w+)", text)
    assert len(starts) > 100
    for short, start in starts:
        system = {"9": "ICD9CM", "10": "ICD10CM", "P9": "ICD9PROC"}.get(short, short)
        node = f"{system}:{start}"
        known = build_ontology([node]).name(node) if system == "ATC" else None
        assert known or any(code.startswith(start) for code in billable_names(system)), node


def test_typing_stays_in_its_visit_when_a_date_reorders_them(page):
    load_visits(page, ("2024-01-01", "4019"), ("2024-06-01", "4280"))
    page.get_by_label("Date of visit 2").focus()
    with sending(page) as sent:
        page.keyboard.type("01012001")
    assert [visit["time"][:10] for visit in sent["visits"]] == ["2001-01-01", "2024-01-01"]
    expect(page.get_by_label("Date of visit 1")).to_be_focused()
    expect(page.locator(".visit").first).to_contain_text("428.0")
    page.get_by_label("Add to visit 2").click()
    page.keyboard.type("250.00\n")
    expect(page.locator(".visit").last.locator(".chip")).to_contain_text(["401.9", "250.00"])


def test_an_evening_with_an_offset_stays_on_its_day(page):
    evening = "2024-01-05T22:30:00-05:00"
    table = f"patient_id,visit_id,time,kind,system,code\n1,1,{evening},diagnosis,ICD9CM,4019"
    for loading in (lambda: load_visits(page, (evening, "4019")), lambda: load(page, "events.csv", table)):
        with sending(page) as sent:
            loading()
        assert sent["visits"][0]["time"] == evening
        expect(page.get_by_label("Date of visit 1")).to_have_value("2024-01-05")
        expect(page.locator("#subtitle")).to_contain_text("2024-01-05")


def test_codes_that_are_not_read_say_so_and_notes_are_the_patients_own(page):
    rows = ["a,diagnosis,ICD9CM,4019", "a,diagnosis,ICD9CM,42899", "a,diagnosis,X,1", "a,medication,ATC,C09A"]
    rows += ["b,diagnosis,ICD9CM,4019", "b,medication,DRUG,xyzzy"]
    lines = [f"1,2024-01-01,{row}" for row in rows]
    load(page, "events.csv", "\n".join(["visit_id,time,patient_id,kind,system,code", *lines]))
    expect(page.locator(".chip .fate")).to_have_text(
        ["", re.compile("read as Heart failure"), "ignored by this model", "not known yet"]
    )
    expect(page.locator(".chip.unused")).to_have_count(2)
    expect(page.locator("#file-notes li")).to_have_count(0)
    page.get_by_label("Patient in the file").fill("b")
    page.keyboard.press("Enter")
    expect(page.locator("#file-notes")).to_have_text(
        "Entries left out (a drug with no ATC class): 1, such as xyzzy."
    )


def test_after_an_error_no_prediction_passes_for_current(page):
    load(page, "wrong.csv", "a,b\n1,2\n", works=False)
    expect(page.get_by_role("alert")).to_contain_text("no column patient_id")
    assert not re.search(r'--|"columns"', page.get_by_role("alert").inner_text())
    expect(page.locator("#stale")).to_be_visible()
    press(page, "Close the message")
    expect(page.locator("#problem")).to_be_hidden()

    page.route("**/predict", lambda route: route.abort())
    press(page, "Remove visit 1")
    expect(page.locator("#empty")).to_contain_text("did not answer")
    expect(page.locator(".prediction, .entry.up, #timeline:visible")).to_have_count(0)
    page.unroute("**/predict")
    press(page, "Try again")
    expect(page.locator(".prediction").first).to_be_visible()


def test_every_change_can_be_undone(page):
    scores = page.locator(".prediction .score").all_inner_texts()
    press(page, "Remove visit 3")
    press(page, "Clear")
    page.keyboard.press("Control+z")
    expect(page.locator(".visit")).to_have_count(2)
    press(page, "Undo")
    expect(page.locator(".prediction .score")).to_have_text(scores)
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    press(page, "Redo")
    expect(page.locator(".visit")).to_have_count(2)


def shown(risk):
    return f"{risk:.1%}" if risk < 0.1 else f"{risk:.0%}"


def test_age_sex_and_a_lab_are_entered_and_give_a_risk_with_its_reasons(page):
    use(page, "Death in the same stay")
    press(page, "Clear")
    page.get_by_label("Date of visit 1").fill("2024-06-03")
    page.get_by_label("Time of visit 1", exact=True).fill("10:00")
    page.get_by_label("Last day of visit 1").fill("2024-06-07")
    page.get_by_label("Age", exact=True).fill("81")
    page.get_by_label("Sex").select_option("F")
    add(page, "lactate")
    expect(page.get_by_label("Value of Lactate")).to_be_focused()
    page.keyboard.type("6.5")
    columns = ["kind", "system", "code", "value", "unit", "end"]
    rows = [
        ("visit", None, "inpatient", None, None, "2024-06-07T08:00"),
        ("observation", "LOCAL", "lactate", 6.5, "mmol/L", None),
    ]
    rows += [
        ("observation", "PATIENT", code, value, None, None) for code, value in (("age", 81), ("sex=F", None))
    ]
    events = pl.DataFrame(rows, columns, orient="row").with_columns(
        patient_id=1, visit_id=1, time=pl.lit("2024-06-03T10:00")
    )
    expect(page.locator(".reasons")).to_contain_text("Lactate, 6.5 mmol/L at 2024-06-03 10:00")
    settle(page)
    expect(page.locator(".own .score")).to_have_text(
        shown(predictor("outcome").predict(events, at="admission+24h")["score"].item())
    )
    expect(page.locator(".base")).to_contain_text(re.compile(r"Base rate.*\d%"))
    expect(page.locator("#seen")).to_have_text("At 2024-06-04 10:00, the model read 3 of 3 entries.")

    page.get_by_label("Date of Lactate").fill("2024-06-05")
    expect(page.locator(".result .fate")).to_have_text("not known yet")
    expect(page.locator("#lanes li", has_text="Lactate").locator(".dot.hollow")).to_have_count(1)
    page.get_by_label("Ask").select_option("discharge")
    expect(page.locator("#seen")).to_have_text("At 2024-06-07 08:00, the model read 3 of 3 entries.")


def test_a_loaded_record_has_its_age_sex_and_labs_and_the_risk_of_predict(page):
    record = whole_record()
    events = record.filter(patient_id=record.filter(kind="death")["patient_id"][0])
    load(page, "record.csv", events.write_csv())
    use(page, "Death in the same stay")
    expect(page.get_by_label("Value of Lactate").first).to_be_visible()
    expect(page.get_by_label("Age", exact=True)).to_have_value(re.compile(r"\d\d"))
    expect(page.get_by_label("Sex")).to_have_value(events.filter(system="PATIENT")["code"].item()[-1])
    expected = predictor("outcome").predict(events, at="admission+24h")["score"][-1]
    expect(page.locator(".own .score")).to_have_text(shown(expected))
    press(page, "Example")
    use(page, "Onset of diagnoses")
    expect(page.locator(".prediction")).to_have_count(10)


def test_a_record_with_no_visit_can_be_changed(page):
    use(page, "Death in the same stay")
    result = {"time": "2024-01-01T08:00", "system": "LOCAL", "code": "lactate", "value": 2, "unit": "mmol/L"}
    load(page, "patient.json", json.dumps({"observations": [result]}))
    press(page, "Ask at the end of the record")
    add(page, "creatinine")
    page.keyboard.type("3")
    expect(page.locator("#seen")).to_have_text("At 2024-01-01 08:00, the model read 2 of 2 entries.")


def stay():
    lactate = {"system": "LOCAL", "code": "lactate", "value": 4, "unit": "mmol/L", "time": "2024-06-04"}
    codes = [{"system": "ICD9CM", "code": code, "position": i} for i, code in enumerate(["4280", "4019"], 1)]
    visit = {"time": "2024-06-03T10:00", "end": "2024-06-07", "codes": codes, "observations": [lactate]}
    return json.dumps({"birth": "1946-02-11", "sex": "F", "visits": [visit]})


def risk_after(page, change):
    with page.expect_response("**/predict"):
        change()
    settle(page)
    return page.locator(".own .score").inner_text()


def test_the_record_is_one_whichever_predictor_reads_it(page):
    load(page, "patient.json", stay())
    press(page, "Move Unspecified essential")
    expect(page.locator(".result .fate")).to_have_text("ignored by this model")
    with sending(page) as sent:
        use(page, "Death in the same stay")
    [visit] = sent["visits"]
    assert (sent["birth"], visit["end"], visit["observations"][0]["value"]) == ("1946-02-11", "2024-06-07", 4)
    assert {code["code"]: code["position"] for code in visit["codes"]} == {"4019": 1, "4280": 2}
    expect(page.get_by_label("Sex")).to_have_value("F")


def test_a_visits_time_of_day_moves_nothing_else_and_its_date_moves_all(page):
    load(page, "patient.json", stay())
    for label, text, expected in (
        ("Time of visit 1", "09:00", ("2024-06-03T09:00", "2024-06-07", "2024-06-04")),
        ("Date of visit 1", "2024-06-13", ("2024-06-13T09:00", "2024-06-17", "2024-06-14")),
    ):
        with sending(page) as sent:
            page.get_by_label(label, exact=True).fill(text)
        [visit] = sent["visits"]
        assert (visit["time"], visit["end"], visit["observations"][0]["time"]) == expected


def test_a_new_patient_is_scored_as_typed_or_not_at_all(page):
    use(page, "Death in the same stay")
    press(page, "Clear")
    age = page.get_by_label("Age", exact=True)
    age.fill("81")
    add(page, "lactate")
    value = page.get_by_label("Value of Lactate")
    risks = [risk_after(page, lambda text=text: value.fill(text)) for text in ("1", "12", "4.1", "4,1")]
    assert risks[0] != risks[1] and risks[2] == risks[3]
    for field, text, fault in ((value, "1,200", "Write 1200 or 1.200"), (age, "130", "from 0 to 125")):
        before = field.input_value()
        field.fill("")
        field.press_sequentially(text)
        field.blur()
        expect(page.locator("#empty")).to_contain_text(fault)
        assert risk_after(page, lambda field=field, before=before: field.fill(before)) == risks[2]

    page.get_by_label("Ask").select_option("time")
    day = page.get_by_label("Date of visit 1").input_value()
    earlier = risk_after(page, lambda: page.get_by_label("Date of the question").fill(day))
    assert risk_after(page, lambda: press(page, "Add a visit")) == earlier
    expect(page.locator(".visit.answered h3")).to_have_text("Visit 1")
    press(page, "Remove visit 2")
    press(page, "Remove visit 1")
    expect(page.locator("#empty")).to_contain_text("Add a code")


def test_the_picker_names_the_patient_shown_even_if_the_file_is_saved_again(page, tmp_path):
    small_events().write_csv(path := tmp_path / "events.csv")
    page.set_input_files("#file", path)
    picker = page.get_by_label("Patient in the file")
    expect(picker).to_have_value("P00001")
    path.write_text("saved again")
    for typed, expected in (("nobody", "P00001"), ("P00002", "P00002")):
        picker.fill(typed)
        picker.blur()
        expect(page.locator("#origin")).to_contain_text(f"Patient {expected}")
        expect(picker).to_have_value(expected)
    held = []
    page.route("**/read*", lambda route: held.append(route))
    picker.fill("P00003")
    picker.blur()
    expect(page.locator("#loading")).to_contain_text("Reading events.csv")
    expect(picker).to_have_value("P00002")


def test_a_patient_is_saved_and_unsaved_edits_are_not_lost_unasked(page):
    leaving = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    use(page, "Death in the same stay")
    assert not page.evaluate(leaving)
    risk = risk_after(page, lambda: page.get_by_label("Age", exact=True).fill("55"))
    assert page.evaluate(leaving)
    with page.expect_download() as download:
        press(page, "Save")
    assert not page.evaluate(leaving)
    press(page, "Clear")
    load(page, "saved.json", download.value.path().read_text())
    expect(page.locator(".own .score")).to_have_text(risk)
    expect(page.get_by_label("Age", exact=True)).to_have_value("55")


def test_each_span_has_a_risk_and_the_patient_a_curve(page):
    use(page, "Readmission within")
    expect(page.locator(".risk .own button")).to_have_text(["Within 30d", "Within 1y"])
    expect(page.locator("#curve .across")).to_have_text(["30d", "1y"])
    expect(page.locator(".reasons")).to_have_count(1)
    page.get_by_label("Within", exact=True).fill("90d")
    page.keyboard.press("Enter")
    expect(page.locator("#curve .across")).to_have_text(["90d"])


def test_a_patient_who_cannot_be_asked_is_told_why_and_offered_a_moment(page):
    use(page, "Death in the same stay")
    load(page, "clinic.json", stay().replace('"end": "2024-06-07"', '"type": "outpatient"'))
    expect(page.locator("#empty")).to_contain_text("none of the data's visits is a stay")
    press(page, "Ask at the end of the record")
    expect(page.locator(".visit.answered")).to_have_count(1)
    page.get_by_label("Ask", exact=True).select_option("event")
    page.get_by_label("Event of the question").fill("lactate>3")
    page.keyboard.press("Enter")
    expect(page.locator("#subtitle")).to_contain_text("Asked at 2024-06-04")


def test_undo_keeps_the_keyboards_focus(page):
    page.get_by_label("Age", exact=True).fill("55")
    page.keyboard.press("Control+z")
    expect(page.get_by_label("Age", exact=True)).to_be_focused()
    expect(page.get_by_label("Age", exact=True)).to_have_value("78")


def test_undo_keeps_the_focus_in_its_own_visit_and_row(page):
    first = json.loads(stay())["visits"][0]
    [lactate] = first["observations"]
    results = [lactate | {"time": f"2025-06-0{day}", "value": day} for day in (4, 5)]
    second = first | {"time": "2025-06-03", "end": None, "observations": results}
    load(page, "patient.json", json.dumps({"visits": [first, second]}))
    press(page, "+1 earlier")
    value = page.locator(".visit").last.get_by_label("Value of Lactate").first
    value.fill("9")
    page.keyboard.press("Control+z")
    expect(value).to_be_focused()
    expect(value).to_have_value("4")


def test_the_stay_is_marked_and_not_a_visit_within_it(page):
    use(page, "Death in the same stay")
    patient = json.loads(stay())
    patient["visits"][0]["type"] = "inpatient"
    for type, hour in (("icu", 12), ("outpatient", 15)):
        patient["visits"].append({"time": f"2024-06-03T{hour}:00", "end": "2024-06-03T20:00", "type": type})
    load(page, "patient.json", json.dumps(patient))
    expect(page.locator(".visit.answered h3")).to_have_text("Visit 1")
    page.get_by_label("Ask", exact=True).select_option("event")
    page.get_by_label("Event of the question").fill("icu+6h")
    page.keyboard.press("Enter")
    page.locator("#subtitle").get_by_role("button", name="visit 2").click()
    expect(page.locator(".visit.answered h3", has_text="Visit 2")).to_be_in_viewport()


def test_an_age_stays_the_patients_as_visits_come_go_and_move(page):
    use(page, "Death in the same stay")
    age = page.get_by_label("Age", exact=True)
    load(page, "patient.json", stay().replace('"birth": "1946-02-11"', '"age": 70'))
    risk = page.locator(".own .score").inner_text()
    assert risk_after(page, lambda: page.get_by_label("Date of visit 1").fill("2014-06-03")) == risk
    expect(age).to_have_value("70")

    load(page, "born.json", stay())
    press(page, "Remove visit 1")
    assert int(age.input_value()) >= 78
    age.fill("50")
    for _ in range(2):
        press(page, "Add a visit")
    year = int(page.get_by_label("Date of visit 1").input_value()[:4])
    page.get_by_label("Date of visit 2").fill(f"{year + 20}-07-01")
    expect(age).to_have_value(re.compile("69|70"))


def test_a_files_names_are_shown_everywhere_and_outlast_saving(page):
    def resource(type, system, code, display, **more):
        coding = {"system": system, "code": code, "display": display}
        return {
            "resourceType": type,
            "subject": {"reference": "Patient/p"},
            "code": {"coding": [coding]},
        } | more

    smoking = {"effectiveDateTime": "2024-01-05", "valueCodeableConcept": {"text": "Never smoker"}}
    resources = [
        resource(
            "Condition", "http://snomed.info/sct", "74400008", "Appendicitis", recordedDate="2024-01-05"
        ),
        resource("Observation", "http://loinc.org", "72166-2", "Tobacco use", **smoking),
    ]
    load(page, "bundle.json", json.dumps(resources))
    with page.expect_download() as download:
        press(page, "Save")
    page.reload()
    use(page, "Death in the same stay")
    load(page, "saved.json", download.value.path().read_text())
    expect(page.locator(".chip")).to_contain_text("Appendicitis")
    for part in (".result .title", "#lanes"):
        expect(page.locator(part)).to_contain_text("Tobacco use, never smoker")


def test_on_a_phone_with_a_token_and_markup_for_a_code(browser):
    app = app_of("outcome", access=Access(token=TOKEN))
    phone = browser.new_page(viewport={"width": 360, "height": 800})
    with phone, listening(app) as address, opened(phone, address) as page:
        page.get_by_label("Token").fill("not-the-token")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not valid")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator(".risk")).to_be_visible()
        assert page.locator("html").evaluate("html => html.scrollWidth") <= 360

        markup = "<img src=x>" + "w" * 100
        code = {"kind": "diagnosis", "system": "LOCAL", "code": markup}
        load(
            page,
            "patient.json",
            json.dumps({"at": "discharge", "visits": [{"time": "2024-01-01", "codes": [code]}]}),
        )
        expect(page.locator(".chip .code")).to_have_text([markup])
        expect(page.locator("#notes")).to_contain_text(markup)
        assert page.locator("main img").count() == 0
        assert page.locator("html").evaluate("html => html.scrollWidth") <= 360
