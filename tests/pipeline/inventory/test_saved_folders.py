"""Sources as people save them give the rows of the clean ones."""

import shutil
import unicodedata
import zipfile

import pytest

import planktonray
from tests.support.world import contents, rows


def zipped(folder, system, name=lambda text: text):
    """Beside `folder`, with what the system's own tool adds."""
    with zipfile.ZipFile(target := folder.with_suffix(".ZIP"), "w") as archive:
        for path in sorted(folder.rglob("*.*")):
            relative = path.relative_to(folder).as_posix()
            clutter = f"__MACOSX/._{relative}" if system == 3 else f"{relative}.old/Thumbs.db"
            for member, data in ((name(relative), path.read_bytes()), (clutter, b"x")):
                info = zipfile.ZipInfo(member)
                info.create_system = system
                archive.writestr(info, data)
    return target


def upper_case_suffixes(folder):
    for path in list(folder.rglob("*.*")):
        path.rename(path.with_suffix(path.suffix.upper()))
    return folder


def with_loops(folder):
    (folder / "again").symlink_to(".")
    (folder / "inner").mkdir()
    (folder / "inner/up").symlink_to("..")
    return folder


SAVED = {
    "upper-case suffixes": upper_case_suffixes,
    "link loops": with_loops,
    "windows zip": lambda folder: zipped(folder, 0, lambda text: text.replace("/", "\\")),
    "macos zip": lambda folder: zipped(folder, 3),
}


def comparable(store):
    """A file's id has its name in it, and so may differ."""
    found = contents(store)
    labels = rows(store, "SELECT label, split, width, height FROM labels JOIN images USING (image_id) ORDER BY ALL")
    return found["bins"], found["rejects"], labels, rows(store, "SELECT count(*) FROM scores")


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_sources_and_a_store_in_an_awkward_folder(save, site, tiny, tmp_path):
    folder = tmp_path / unicodedata.normalize("NFD", 'Côte d\'Azur "2020" [a-z]*? {x} 100% #1; $HOME')
    archive, labels = (save(shutil.copytree(path, folder / path.name)) for path in (site.archive, site.labels))
    result = planktonray.run(folder / "store", archive, labels=labels, **tiny)
    assert result.extraction.failed == [] and comparable(folder / "store") == comparable(site.store)
    assert planktonray.run(folder / "store").extraction.images == 0
    assert planktonray.export(folder / "store", "images", folder / "out", select="FROM images").written == 240
    planktonray.optimize(folder / "store", grace_hours=0)
    assert planktonray.verify(folder / "store") == []


def test_an_archive_is_only_read(site, tiny, tmp_path):
    def stamps():
        return {
            path: path.stat().st_mtime_ns
            for folder in (site.archive, site.labels)
            for path in (folder, *folder.rglob("*"))
        }

    before = stamps()
    planktonray.run(tmp_path / "store", site.archive, labels=site.labels, **tiny)
    assert stamps() == before
