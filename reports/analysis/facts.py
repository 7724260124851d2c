"""The facts that may tell two models apart, each as a few words under a key."""

from reports.records import Model
from reports.text import counted, flattened


def model_facts(model: Model) -> dict[str, str]:
    facts = {"arch": model.arch, "members": counted(model.members, "member")}
    facts["rule"] = model.rule if model.rule == "vote" else f"mean {model.rule}"
    if model.training:  # Someone's checkpoint owes nothing to a preset.
        facts["preset"] = f"{model.preset} preset"
    return facts | without_prefix(flattened(model.changed), model.defense)


def hidden_model_facts(model: Model) -> dict[str, str]:
    """Those that are worth showing only if the others leave two names the same."""
    recipe = flattened(model.training.recipe) if model.training else {}
    return {"defense": model.defense} | flattened(model.settings) | recipe


def without_prefix(settings: dict[str, str], owner: str) -> dict[str, str]:
    return {key: fact.removeprefix(f"{owner}.") for key, fact in settings.items()}
