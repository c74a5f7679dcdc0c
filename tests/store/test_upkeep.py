import errno
import json
import os
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest

import planktonray
from planktonray.errors import BusyError, PlanktonrayError, StoreError
from planktonray.store.storage import Store, new_id
from planktonray.store.writer import writing
from tests.support.world import contents, make_archive, value


def test_optimize_merges_beside_a_reader_and_spares_young_files(site, store, tmp_path):
    make_archive(tmp_path / "more", bins=2, start=value(store, "SELECT max(time) + INTERVAL 1 DAY FROM bins"))
    planktonray.run(store, tmp_path / "more")
    expected, old = contents(store), time.time() - 2 * 86400
    young, stale, foreign = (
        store / "images" / name for name in (f"{new_id()}.parquet", f"{new_id()}.tmp", "mine.parquet")
    )
    for path in (stale, foreign):
        path.touch()
    for path in store.rglob("*"):
        os.utime(path, (old, old))
    young.touch()
    earlier = planktonray.files(store, "scores")

    done = planktonray.optimize(store)
    assert done.files_after < done.files_before and len(planktonray.files(store, "scores")) == 2
    assert all(map(os.path.exists, earlier)), "a reader that began before must be able to finish"
    assert [path.exists() for path in (young, stale, foreign)] == [True, False, True]
    assert contents(store) == expected and planktonray.score(store) == 0

    planktonray.optimize(store, grace_hours=0)
    committed = {store / file.path for file in Store(store).manifest().files}
    assert {*store.rglob("*.parquet"), *store.rglob("*.safetensors")} == committed | {foreign}
    assert contents(store) == expected


def test_verify_names_each_damaged_file(store):
    flipped, cut, gone = (Path(planktonray.files(store, table)[0]) for table in ("features", "images", "scores"))
    flipped.write_bytes(b"X" + flipped.read_bytes()[1:])
    os.truncate(cut, 10)
    gone.unlink()
    assert len(planktonray.verify(store, quick=True)) == 2
    assert all(path.name in "".join(planktonray.verify(store)) for path in (flipped, cut, gone))


def test_a_newer_format_and_a_missing_store_are_refused(store, tmp_path):
    newest = max((store / "manifests").iterdir())
    newest.write_text(json.dumps(json.loads(newest.read_text()) | {"format": 99}))
    with pytest.raises(StoreError, match="Upgrade planktonray"):
        planktonray.status(store)
    with pytest.raises(StoreError, match="no store"):
        planktonray.score(tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_a_write_that_fails_leaves_no_file(tmp_path):
    def chunks():
        yield pa.table({"n": range(200_000)})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Store(tmp_path).write("images", chunks())
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("place", ["tmp_path", "bucket"])
def test_one_writer_at_a_time_and_a_version_is_committed_once(place, request):
    store = Store(f"{request.getfixturevalue(place)}/store")
    with writing(store, create=True) as writer:
        with pytest.raises(BusyError), writing(store):
            pass
        with pytest.raises(StoreError, match="Another job"):
            store.put_manifest(replace(writer.manifest, current_bank="intruder"))
    with writing(store) as writer:
        assert writer.manifest.current_bank is None


def test_a_lease_from_another_machine_expires(bucket):
    store = Store(f"{bucket}/store")
    store.fs.pipe_file(
        f"{store.root}/lease.json",
        json.dumps({"id": "x", "host": "other", "pid": 1, "expires": time.time() + 1.5}).encode(),
    )
    with pytest.raises(BusyError, match="on other"), writing(store, create=True):
        pass
    time.sleep(1.5)
    with writing(store, create=True) as writer:
        assert writer.manifest.version == 1


def test_other_servers_wording_of_a_conditional_write(bucket, s3):
    store = Store(f"{bucket}/store")
    store.publish("lease.json", json.dumps({"id": "x", "host": "other", "pid": 1, "expires": 0}).encode())
    faults = {"lease.json": ["exists", "conflict"], "manifests/": ["conflict", "conflict"]}
    s3.fault = lambda method, path: next(
        (own.pop() for key, own in faults.items() if own and method == "PUT" and key in path), None
    )
    with writing(store, create=True) as writer:
        assert writer.manifest.version == 1 and not any(faults.values())


def test_an_export_asks_for_no_bucket(site, bucket, s3):
    s3.requests.clear()
    planktonray.export(site.store, "images", f"{bucket}/out", select="FROM scores LIMIT 2")
    with pytest.raises((OSError, PlanktonrayError), match="bucket"):
        planktonray.export(site.store, "images", "s3://mistyped/out", select="FROM scores LIMIT 2")
    assert all("/out/" in path for method, path in s3.requests if method in ("PUT", "HEAD") and "/out?" not in path)


def test_a_mount_without_flock_gets_a_lease(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr("fcntl.flock", refuse)
    with writing(store := Store(tmp_path), create=True):
        held = json.loads((tmp_path / "lease.json").read_text())
        with pytest.raises(BusyError), writing(store):
            pass
    (tmp_path / "lease.json").write_text(json.dumps(held | {"host": "another node", "expires": time.time() - 1}))
    with writing(store) as writer:
        assert writer.manifest.version == 1
