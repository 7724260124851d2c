"""The facts that may tell two models apart, each as a few words under a key."""

from collections import Counter
from collections.abc import Sequence

from reports.records import Model
from reports.text import counted, flattened

EPOCHS, FROM_SCRATCH = "train.epochs", "from scratch"
ESSENTIAL = ("arch", "members", "rule", "preset", "start", EPOCHS)
"""The keys of the facts that a name always has, where they are not the usual ones."""


def model_facts(model: Model) -> dict[str, str]:
    changed = without_prefix(flattened(model.changed), model.defense)
    if EPOCHS in changed and model.training:
        changed[EPOCHS] = counted(model.training.epochs, "epoch")
    return _build(model) | {key: fact for key, fact in changed.items() if key != "init"}


def usual_facts(models: Sequence[Model]) -> dict[str, str]:
    """The facts that a note says once, so that names leave them out: how most of the models are
    built, and the settings that all of them change."""
    usual = {}
    for key in dict.fromkeys(key for model in models for key in _build(model)):
        counts = Counter(facts[key] for facts in map(_build, models) if key in facts)
        fact, count = counts.most_common(1)[0]
        if 2 * count > counts.total():
            usual[key] = fact
    first, *others = map(model_facts, models)
    return usual | {k: fact for k, fact in first.items() if all(o.get(k) == fact for o in others)}


def hidden_model_facts(model: Model) -> dict[str, str]:
    """The facts that are shown only where two names would otherwise be the same."""
    recipe = flattened(model.training.recipe) if model.training else {}
    start = flattened({key: value for key, value in model.changed.items() if key == "init"})
    return {"defense": model.defense} | flattened(model.settings) | recipe | start


def setting_fact(model: Model, key: str) -> str | None:
    """As in `tau2=0.8`, for a setting by its `--set` key, whether or not it was changed."""
    if key.startswith("train."):
        return flattened(model.training.recipe, "train.").get(key) if model.training else None
    own = flattened(model.settings)
    return own.get(key) or own.get(key.removeprefix(f"{model.defense}."))


def without_prefix(settings: dict[str, str], owner: str) -> dict[str, str]:
    return {key: fact.removeprefix(f"{owner}.") for key, fact in settings.items()}


def _build(model: Model) -> dict[str, str]:
    facts = {"arch": model.arch, "members": counted(model.members, "member")}
    rule = model.combined_by
    facts["rule"] = f"mean {rule}" if rule in ("softmax", "logits") else rule
    if model.training:  # Someone's checkpoint owes nothing to a preset.
        facts["preset"] = f"{model.preset} preset"
        facts["start"] = "fine-tuned" if "init" in model.changed else FROM_SCRATCH
    return facts
