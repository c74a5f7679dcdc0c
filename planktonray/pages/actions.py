"""What the pages' scripts ask for. Each request and each answer is JSON."""

from dataclasses import asdict
from typing import Any

from flask import Blueprint, request

from planktonray.errors import InputError, require
from planktonray.outputs.contact_sheets import thumbnails
from planktonray.pages.context import jobs, snapshot, state
from planktonray.pipeline.alerts.notes import note_on
from planktonray.pipeline.banks import find_bank
from planktonray.pipeline.discovery.naming import group_labels
from planktonray.pipeline.labels.imports import require_usable
from planktonray.pipeline.pixels import Archive
from planktonray.records import Row
from planktonray.sources.files.layout import clean_label
from planktonray.sources.tables.parsing import BLANKS
from planktonray.store.inbox import Action

routes = Blueprint("actions", __name__, url_prefix="/api")
MOST_IMAGES, _LONGEST_NAME, _LONGEST_ID = 10_000, 200, 200
_PICTURES, _BOX = 1000, (640, 640)


def _field(name: str, kind: type, default: Any = None) -> Any:
    body = request.get_json()
    value = body.get(name, default) if isinstance(body, dict) else None
    require({f"The request lacks {name}.": isinstance(value, kind)})
    return value


def _text(value: object, longest: int, what: str) -> str:
    is_text = isinstance(value, str) and value.encode(errors="replace").decode() == value and "\0" not in value
    require({f"{what} has 1 to {longest} characters.": is_text and 0 < len(str(value).strip()) <= longest})
    return str(value)


def _class_name(value: object) -> str:
    name = clean_label(_text(value, _LONGEST_NAME, "A name"))
    require({f"{name!r} means a blank in tables, so it cannot be a class.": name.lower() not in BLANKS})
    require_usable([name], "That")
    return name


@routes.post("/pictures")
def pictures() -> Row:
    ids = [_text(one, _LONGEST_ID, "An id") for one in _field("ids", list)]
    require({f"Ask for up to {_PICTURES:,} pictures.": len(ids) <= _PICTURES})
    found, errors = thumbnails(Archive(state().store, snapshot().manifest, state().moved_to), ids, _BOX, 90)
    return {
        "pictures": {one: asdict(picture) for one, picture in found.items()},
        "fault": str(errors[0]) if errors else None,
    }


@routes.post("/verdicts")
def verdicts() -> Row:
    given = _field("labels", dict)
    require({f"Give 1 to {MOST_IMAGES:,} verdicts at a time.": 1 <= len(given) <= MOST_IMAGES})
    names = {text: _class_name(text) for text in {_text(value, _LONGEST_NAME, "A name") for value in given.values()}}
    labels = {_text(image_id, _LONGEST_ID, "An id"): names[text] for image_id, text in given.items()}
    return {"action": state().record(Action(labels=labels)), "names": names}


@routes.post("/name")
def name_group() -> Row:
    name = _class_name(_field("name", str))
    labels, origins = group_labels(state().store, snapshot().manifest, {_field("group", str): name})
    require({"Every typical image of that group has a verdict already.": labels})
    return {"action": state().record(Action(labels=labels, origins=origins)), "name": name, "images": len(labels)}


@routes.post("/undo")
def undo() -> Row:
    return {"action": state().record(Action(undoes=_text(_field("action", str), _LONGEST_ID, "An id")))}


@routes.post("/note")
def note() -> Row:
    action = note_on(
        state().store, snapshot().manifest, _field("id", str), _field("state", str), _field("note", str, "")
    )
    return {"action": state().record(action)}


@routes.get("/job")
def job() -> Row:
    return jobs().status()


@routes.post("/job")
def start_job() -> Row:
    jobs().start(*_commands(_field("kind", str)))
    return jobs().status()


def _commands(kind: str) -> tuple[str, list[list[str]]]:
    """A value is always joined to its option, so that it cannot pass for one."""

    def options(*names: str) -> list[str]:
        return [f"--{name}={_text(value, _LONGEST_NAME, name)}" for name in names if (value := _field(name, str, ""))]

    match kind:
        case "retrain":
            return "Training a candidate", [["retrain", "--no-adopt"]]
        case "adopt":
            bank = find_bank(snapshot().manifest, _field("bank", str))
            return f"Adopting {bank}", [["score", f"--bank={bank}"], ["banks", f"--use={bank}"], ["alerts"]]
        case "discard":
            return "Discarding the candidate", [
                ["remove", f"--bank={find_bank(snapshot().manifest, _field('bank', str))}"]
            ]
        case "discover":
            return "Grouping images", [["discover", *options("split", "class")]]
        case "audit":
            return "Drawing an audit", [["audit", *options("site", "since", "until", "size")]]
        case "alerts":
            return "Updating the alerts", [["score"]] * bool(snapshot().manifest.current_bank) + [["alerts"]]
    raise InputError(f"There is no job named {kind}.")
