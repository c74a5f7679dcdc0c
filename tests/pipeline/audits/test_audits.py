from collections import Counter

import pytest

import planktonray
from planktonray.errors import InputError
from planktonray.synthetic.shapes import KNOWN
from tests.support.world import cli, make_archive, rows, table, value


def truth(image_id):
    """Every flagellate is detritus, of which the bank knows nothing."""
    return list(KNOWN)[(int(image_id[-5:]) - 1) % len(KNOWN)].replace("flagellate", "detritus")


def give(store, path, ids, label=truth):
    planktonray.label(store, table(path, "image_id,label", *(f"{one},{label(one)}" for one in ids)))


def test_an_audit_corrects_what_the_bank_gets_wrong(store, tmp_path):
    done = cli("audit", "--store", store, "--size", 60, "--output", tmp_path / "sheet")
    header, *lines = (sheet := tmp_path / "sheet/audit-1.csv").read_text().replace('"', "").splitlines()
    assert done.exit_code == 0 and len(lines) == len(list(sheet.parent.glob("*.png"))) == 60
    assert planktonray.audit(store, size=60)["audit_id"][0].as_py() == "audit-1"
    planktonray.label(store, table(sheet, header, *(line + truth(line.split(",")[2]) for line in lines)))

    figures = {
        name: rest for name, *rest in rows(store, "SELECT class, per_ml_low, per_ml, per_ml_high FROM abundances")
    }
    low, best, high = figures["detritus"]
    assert low <= 30 / 27 <= high < 2 * low and figures["flagellate"][1] == 0
    assert value(store, "SELECT sum(images) FROM abundances") == pytest.approx(120)
    assert rows(store, "SELECT sum(images), round(sum(in_archive)) FROM confusions") == [(60, 120)]

    before = rows(store, "FROM abundances"), rows(store, "FROM confusions")
    assert planktonray.run(store).bank != "bank-1"  # which has learned from the audit, and is not judged by it
    assert (rows(store, "FROM abundances"), rows(store, "FROM confusions")) == before
    planktonray.metadata(store, table(tmp_path / "m.csv", "pid,ml_analyzed", f"{lines[0].split(',')[2][:-6]},1.5"))
    assert value(store, "SELECT per_ml FROM abundances WHERE class = 'detritus'") == pytest.approx(best * 27 / 24)
    planktonray.remove(store, audit="audit-1")
    assert rows(store, "FROM abundances") == rows(store, "FROM audit_images") == []


def test_a_half_finished_audit_is_a_sample_or_says_that_it_is_none(store, tmp_path):
    ids = planktonray.audit(store, size=80)["image_id"].to_pylist()
    state = "SELECT DISTINCT images IS NOT NULL, coalesce(note, '') FROM abundances"
    give(store, tmp_path / "a.csv", ids[:3])
    ((has_estimate, note),) = rows(store, state)
    assert not has_estimate and "until the first" in note
    give(store, tmp_path / "a.csv", ids[4:40])
    ((has_estimate, note),) = rows(store, state)
    assert not has_estimate and "image 4 was passed over" in note
    give(store, tmp_path / "a.csv", ids[3:4], lambda one: "unclassified")
    assert rows(store, state) == [(True, "")]
    assert rows(store, "SELECT round(sum(images)), max(verdicts) FROM abundances") == [(120, 40)]
    assert ids[3] not in planktonray.audit(store, size=120)["image_id"].to_pylist()


def test_images_that_the_bank_may_have_learned_from_are_counted_and_not_drawn(site, store, tmp_path):
    known = [f"{site.bins[0]}_{roi:05d}" for roi in range(1, 21)]
    give(store, tmp_path / "a.csv", known)
    ids = planktonray.audit(store, until="2021-12-30", size=50)["image_id"].to_pylist()
    assert {one[:-6] for one in ids} == {site.bins[1]}
    give(store, tmp_path / "b.csv", ids)
    exact = rows(store, "SELECT class, images_low FROM abundances WHERE images_high > 0")
    assert dict(exact) == Counter(map(truth, known + ids))


def test_an_audit_needs_one_site_with_images(store, tmp_path):
    with pytest.raises(InputError, match="No scored image"):
        planktonray.audit(store, since="2030")
    make_archive(other := tmp_path / "other", 1)
    for path in list(other.rglob("*.*")):
        path.rename(path.with_name(path.name.replace("IFCB900", "IFCB007")))
    planktonray.run(store, other)
    with pytest.raises(InputError, match="IFCB7, IFCB900"):
        planktonray.audit(store)
    assert len(planktonray.audit(store, site="ifcb007")) == 20


def test_a_stored_bank_is_measured_at_its_own_thresholds(store):
    strict = planktonray.train(store, accept=0.5)
    usual, halved = (planktonray.evaluate(store, bank=name) for name in ("bank-1", strict))
    assert usual["accepted"] > 0.75 > halved["accepted"]
    tested = value(store, "SELECT count(*) FROM labels WHERE split = 'test'")
    assert rows(store, "SELECT bank, sum(images) FROM confusions GROUP BY 1 ORDER BY 1") == [
        ("bank-1", tested),
        (strict, tested),
    ]
    with pytest.raises(InputError, match="takes no settings"):
        planktonray.evaluate(store, bank=strict, accept=0.9)
