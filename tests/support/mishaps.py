"""Seeded sequences of arrivals and mishaps, each against one clean run: python -m tests.support.mishaps FIRST COUNT"""

import os
import random
import shutil
import sys
import tempfile
import traceback
from datetime import datetime, timedelta
from pathlib import Path

from PIL import Image

import planktonray
from planktonray.store.storage import Store
from planktonray.synthetic.raw import write_bin
from tests.support.world import make_labels, rows, shapes

CLASSES, START, STEPS = ("centric", "chain", "pennate"), datetime(2021, 12, 29, 9), 14
# A file's id tells of its first name, so files are compared by their time, which no two share.
VIEWS = {
    "bins": "SELECT bin_id, time, images, ml_analyzed, status, feature_sets FROM bins",
    "images": "SELECT roi, time, width, height FROM images WHERE time IS NOT NULL",
    "features": "SELECT bin_id, time, list_sum(vector) FROM features WHERE time IS NOT NULL",
    "labels": "SELECT image_id, label, split FROM labels",
    "scores": "SELECT roi, s.time, class, verified FROM scores s LEFT JOIN images USING (image_id)",
    "counts": "SELECT bin_id, time, class, sum(images) FROM counts GROUP BY ALL",
    "populations": "FROM populations",
    "alerts": "SELECT kind, starts, ends FROM alerts WHERE bank = (SELECT min(bank) FROM scores)",
    "rejects": "SELECT kind, bin_id, failed FROM rejects WHERE kind NOT IN ('copy', 'duplicate')",
    "imports": "SELECT kind, rows FROM imports",
}


def views(store):
    assert planktonray.verify(store) == []
    return {name: rows(store, f"{select} ORDER BY ALL") for name, select in VIEWS.items()}


class Lab:
    """Its sources, what it has imported, and the mishaps that are still to be put right."""

    def __init__(self, folder, seed):
        self.folder, self.random, self.store = folder, random.Random(seed), folder / "store"
        self.raw, self.files, self.labels = [folder / "a", folder / "b"], folder / "files", folder / "labels"
        self.archives, self.imports, self.repairs, self.arrivals = [*self.raw, self.files], {}, [], 0
        make_labels(self.labels, 10, CLASSES)
        for place in self.raw:  # these two never leave, so that no archive is empty by design
            self.write_bin(place / "kept")
        self.bins = [self.write_bin(self.raw[0])]
        self.write_file(self.files / "kept"), self.write_file(self.files)
        planktonray.run(self.store, self.archives, labels=self.labels, features="ltp")

    def next_time(self):
        self.arrivals += 1
        return START + timedelta(hours=13 * self.arrivals)

    def write_bin(self, place):
        header = self.random.choice([{}, {"roiCount": ""}])
        return write_bin(place, self.next_time(), shapes(6, self.arrivals), header=header)

    def write_file(self, place):
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(shapes(1, 50 + self.arrivals)[0]).save(place / f"{self.next_time():%Y%m%dT%H%M%S}_x.png")

    def pick(self, pattern, places):
        found = sorted(path for place in places for path in place.rglob(pattern) if path.parent.name != "kept")
        return self.random.choice(found) if found else None

    def known_raw(self):
        return [place for place in self.raw if place in self.archives]

    def run(self):
        return planktonray.run(self.store, features="ltp")

    def heal(self):
        while self.repairs:
            self.repairs.pop()()

    def suffer(self, mishap, repair):
        """No number moves, and the job says so. The mishap lasts until a step needs the sources whole."""
        self.heal()
        before = self.run().bank, rows(self.store, "FROM populations"), rows(self.store, "FROM labels")
        must_fail = mishap()
        result = self.run()
        assert (result.bank, rows(self.store, "FROM populations"), rows(self.store, "FROM labels")) == before
        assert result.extraction.failed or not must_fail
        self.repairs.append(repair)

    def step_bin_arrives(self):
        self.heal()
        if len(self.bins) < 5:  # with more, splits go by bin from then on, which a clean run would do for all
            self.bins.append(self.write_bin(self.random.choice(self.known_raw())))

    def step_file_arrives(self):
        self.heal()
        self.write_file(self.files)

    def step_bin_moves(self):
        self.heal()
        if roi := self.pick("*.roi", self.known_raw()):
            target = self.random.choice(self.known_raw()) / self.random.choice(["", "2022", "skip"])
            move = self.random.choice([shutil.move, shutil.copy])
            target.mkdir(exist_ok=True)
            for path in list(roi.parent.glob(f"{roi.stem}.*")) if target != roi.parent else ():
                move(path, target / path.name)

    def step_file_moves(self):
        self.heal()
        path, target = self.pick("*.png", [self.files]), self.files / self.random.choice(["", "sorted", "skip"])
        target.mkdir(exist_ok=True)
        name = f"{path.stem[:15]}_{self.random.randrange(10**6)}x.png"
        self.random.choice([shutil.move, shutil.copy])(path, target / name)

    def step_bin_is_cut(self):
        self.heal()
        roi = self.pick("*.roi", self.known_raw())
        if not roi:
            return
        adc, lines = roi.with_suffix(".adc"), self.random.choice([0, 2, 5])
        whole = {path: path.read_bytes() for path in (roi, adc)}
        copies = [path for place in self.known_raw() for path in place.rglob(roi.name) if path.parent.name != "skip"]

        def cut():
            kept = whole[adc].splitlines(keepends=True)
            for path in self.random.choice([(roi, adc), (roi,), (adc,)]):
                size = int(kept[lines].split(b",")[17]) if path == roi else sum(map(len, kept[:lines]))
                os.truncate(path, size)
            return copies == [roi]

        self.suffer(cut, lambda: [path.write_bytes(data) for path, data in whole.items()])

    def step_folder_is_unmounted(self):
        place = self.random.choice([*self.archives, self.labels, self.labels / "chain"])

        def unmount():
            place.rename(self.folder / "away")
            if self.random.random() < 0.5:
                place.mkdir()
            return True

        self.suffer(unmount, lambda: (self.folder / "away").replace(place))

    def step_label_is_touched(self):
        self.heal()
        bank = self.run().bank
        os.utime(self.pick("*.png", [self.labels]), (self.arrivals, self.random.randrange(10**9)))
        assert self.run().bank == bank

    def step_import(self):
        table, bin_id = self.folder / f"import-{self.random.randrange(10**9)}.csv", self.random.choice(self.bins)
        label = self.random.choice([*CLASSES, "detritus", "unclassified"])
        correction = self.random.choice([",2.5,", ",4.5,0", "2020-05-05,,", ",,1"])
        if self.random.random() < 0.6:
            table.write_text(f"image_id,label\n{bin_id}_{self.random.randint(1, 2)},{label}")
        else:
            table.write_text(f"pid,sample_time,ml_analyzed,skip\n{bin_id},{correction}")
        self.imports.setdefault(self.take_in(self.store, table).import_id, table)

    @staticmethod
    def take_in(store, table):
        is_labels = table.read_text().startswith("image_id")
        return planktonray.label(store, table)[0] if is_labels else planktonray.metadata(store, table)

    def step_import_is_removed(self):
        if self.imports:
            del self.imports[name := self.random.choice(sorted(self.imports))]
            planktonray.remove(self.store, import_id=name)

    def step_source_is_removed_or_added(self):
        self.heal()
        self.run()
        place = self.random.choice([self.raw[1], self.files])
        if place in self.archives:
            self.archives.remove(place)
            planktonray.remove(self.store, source=place)
        else:
            self.archives.append(place)
            planktonray.extract(self.store, place, features="ltp")

    def step_rollback(self):
        old = self.run().bank
        planktonray.train(self.store, features="ltp", accept=self.random.uniform(0.5, 0.9))
        planktonray.score(self.store)
        planktonray.use_bank(self.store, old)
        assert self.run().bank == old

    def step_bank_is_removed(self):
        if banks := sorted(planktonray.status(self.store)["banks"]):
            planktonray.remove(self.store, bank=self.random.choice(banks))

    def step_store_file_is_lost(self):
        self.heal()
        files = Store(self.store).manifest().files
        table = self.random.choice(sorted({file.table for file in files}))
        file = self.random.choice([file for file in files if file.table == table])
        self.random.choice([os.remove, lambda path: os.truncate(path, 20)])(self.store / file.path)
        done = planktonray.repair(self.store)
        assert len(done.dropped) == 1
        if table.endswith("_imports"):
            assert str(self.imports.pop(file.owner)) in done.lost[0]

    def step_optimize(self):
        planktonray.optimize(self.store, grace_hours=0)

    def step_run(self):
        self.run()


def trial(folder, seed):
    lab, taken = Lab(folder, seed), []
    names = [name for name in vars(Lab) if name.startswith("step_")]
    try:
        for name in lab.random.choices(names + ["step_import", "step_store_file_is_lost", "step_run"] * 2, k=STEPS):
            taken.append(name)
            getattr(lab, name)()
        lab.heal()
        assert lab.run().extraction.failed == []
        planktonray.train(lab.store, features="ltp")  # a rollback is meant to last, and a clean run knows of none
        lab.run()
        planktonray.extract(clean := folder / "clean", lab.archives, labels=lab.labels, features="ltp")
        for table in lab.imports.values():
            lab.take_in(clean, table)
        planktonray.run(clean, features="ltp")
        ours, theirs = views(lab.store), views(clean)
        for name in VIEWS.keys() - {"imports"}:
            assert ours[name] == theirs[name], (name, set(map(str, ours[name])) ^ set(map(str, theirs[name])))
        assert len(ours["imports"]) == len(lab.imports)
    except Exception as error:
        error.add_note(f"seed {seed}: {' '.join(name.removeprefix('step_') for name in taken)}")
        raise


def main(first, count):
    failed = 0
    for seed in range(int(first), int(first) + int(count)):
        with tempfile.TemporaryDirectory() as folder:
            try:
                trial(Path(folder), seed)
            except Exception:
                failed += 1
                traceback.print_exc(-4)
        print(f"seed {seed} done, {failed} failed so far", flush=True)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
